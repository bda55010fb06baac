//! Figures as a picture: a panel of bars for each unit, and a colour for each workload.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::rank::Memory;
use super::report::Row;

const WIDTH: u32 = 860;
const TITLE_HEIGHT: u32 = 44;
const BAR_HEIGHT: u32 = 24;
/// A panel's caption, axis and margins.
const PANEL_FRAME: u32 = 84;
const FONT: &str = "sans-serif";
/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(213, 94, 0),
];

/// The SVG text.
pub fn draw(rows: &[Row], memory: Memory) -> Result<String> {
    let mut sorted: Vec<&Row> = rows.iter().collect();
    sorted.sort_by_key(|row| rows.iter().position(|first| first.unit == row.unit));
    let panels = || sorted.chunk_by(|a, b| a.unit == b.unit);
    let height_of = |panel: &[&Row]| PANEL_FRAME + BAR_HEIGHT * panel.len() as u32;
    let height = TITLE_HEIGHT + panels().map(height_of).sum::<u32>();
    let backend = rows.first().map_or("", |row| &row.backend);
    let memory = match memory {
        Memory::Endpoint => "endpoint",
        Memory::Heap => "heap",
    };

    let mut svg = String::new();
    {
        let page = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        page.fill(&WHITE)?;
        let (title, mut rest) = page.split_vertically(TITLE_HEIGHT);
        let text = format!("unirma bench: {backend}, {memory} memory");
        title.draw_text(&text, &TextStyle::from((FONT, 24)), (16, 14))?;
        for panel in panels() {
            let area;
            (area, rest) = rest.split_vertically(height_of(panel));
            draw_panel(&area, panel)?;
        }
        page.present()?;
    }
    Ok(svg)
}

fn draw_panel(area: &DrawingArea<SVGBackend<'_>, Shift>, rows: &[&Row]) -> Result<()> {
    let values = || rows.iter().map(|row| row.value);
    let (least, most) = (values().fold(f64::INFINITY, f64::min), values().fold(0.0, f64::max));
    let is_logarithmic = least > 0.0 && most > 100.0 * least;
    let place = |value: f64| if is_logarithmic { value.log10() } else { value };
    let left = if is_logarithmic { place(least).ceil() - 1.0 } else { 0.0 };
    // The longest bar leaves room for its label.
    let right = left + 1.15 * if most > 0.0 { place(most) - left } else { 1.0 };

    let unit = rows[0].unit;
    let better = if unit.ends_with("/s") { "higher" } else { "lower" };
    let scale = if is_logarithmic { ", logarithmic scale" } else { "" };
    let mut chart = ChartBuilder::on(area)
        .caption(format!("{unit} ({better} is better{scale})"), (FONT, 18))
        .margin(12)
        .x_label_area_size(28)
        .y_label_area_size(190)
        .build_cartesian_2d(left..right, rows.len() as f64..0.0)?;
    let tick = |&at: &f64| match is_logarithmic {
        true if at.fract() != 0.0 => String::new(),
        true => 10f64.powf(at).to_string(),
        false => (at as f32).to_string(),
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        .y_labels(0)
        .x_labels(if is_logarithmic { (right - left) as usize + 1 } else { 8 })
        .x_label_formatter(&tick)
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.12))
        .label_style((FONT, 15))
        .draw()?;

    let style = |side| TextStyle::from((FONT, 15)).pos(Pos::new(side, VPos::Center));
    let groups = rows.chunk_by(|a, b| a.workload == b.workload).zip(COLOURS.iter().cycle());
    let bars = groups.flat_map(|(group, colour)| group.iter().map(move |row| (row, colour)));
    for (index, (row, colour)) in bars.enumerate() {
        let (top, end) = (index as f64, place(row.value));
        chart.draw_series([Rectangle::new(
            [(left, top + 0.15), (end, top + 0.85)],
            colour.filled(),
        )])?;
        let label = |at, text, shift, side| {
            EmptyElement::at((at, top + 0.5)) + Text::new(text, (shift, 0), style(side))
        };
        chart.draw_series([label(end, row.rounded(), 6, HPos::Left)])?;
        // The chart would move text that lies outside it onto its edge.
        let (x, y) = chart.backend_coord(&(left, top + 0.5));
        let at = (x - 8, y - area.get_base_pixel().1);
        area.draw_text(&format!("{}, {}", row.workload, row.size), &style(HPos::Right), at)?;
    }
    Ok(())
}
