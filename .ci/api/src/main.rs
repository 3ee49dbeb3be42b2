//! Prints the public API in the rustdoc JSON files that it is given, one item to a line.

fn main() -> Result<(), public_api::Error> {
    for json in std::env::args().skip(1) {
        print!(
            "{}",
            public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?
        );
    }
    Ok(())
}
