fn main() {
    println!("cargo::rerun-if-changed=../src/abi.rs");
    println!("cargo::rerun-if-changed=names.h");
    println!("cargo::rustc-check-cfg=cfg(generating)");
    let mut generator = ctest::TestGenerator::new();
    generator
        .edition(2024)
        .cfg("generating", None)
        .include(env!("CARGO_MANIFEST_DIR"))
        .header("names.h")
        .rename_struct_ty(|name| name.starts_with("wr_").then(|| name.into()))
        .rename_union_ty(|name| name.starts_with("wr_").then(|| name.into()))
        // Padding stands for what is not used, and the sizes and the other offsets check it.
        .skip_struct_field(|_, field| {
            ["_before", "_after"].iter().any(|p| field.ident().starts_with(p))
        })
        .skip_signededness(|_| true)
        // C gives these a signed enumeration, a function pointer, `long long` or a private type.
        .skip_struct_field_type(|_, field| {
            [
                "_dummy1",
                "_dummy2",
                "node_type",
                "transport_type",
                "node_guid",
                "sys_image_guid",
                "ibv_query_port",
            ]
            .contains(&field.ident())
        });
    ctest::generate_test(&mut generator, "src/declarations.rs", "checks.rs").unwrap();
}
