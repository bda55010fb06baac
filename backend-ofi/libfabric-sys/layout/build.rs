fn main() {
    println!("cargo::rerun-if-changed=../src/abi.rs");
    let mut generator = ctest::TestGenerator::new();
    for header in ["fabric", "fi_atomic", "fi_cm", "fi_domain", "fi_endpoint", "fi_rma"] {
        generator.header(&format!("rdma/{header}.h"));
    }
    generator
        .edition(2024)
        .rename_struct_field(|_, field| (field.ident() == "type_").then(|| "type".into()))
        // C's enumerations, function pointers and opaque pointers have other types than their
        // declarations here. The size and offset of every field are still checked.
        .skip_struct_field_type(|_, _| true);
    ctest::generate_test(&mut generator, "src/declarations.rs", "checks.rs").unwrap();
}
