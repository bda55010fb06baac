//! The engine.

/// The engine.
pub struct Engine<T>(pub T);
