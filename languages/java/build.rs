//! The crate embeds these folders, and Cargo would not notice a change in them.

fn main() {
    for watched in ["hadoop/pom.xml", "hadoop/src", "pig/pom.xml", "pig/src"] {
        println!("cargo::rerun-if-changed={watched}");
    }
}
