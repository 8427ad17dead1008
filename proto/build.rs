fn main() -> Result<(), Box<dyn std::error::Error>> {
    let files = ["cluster.proto", "results.proto", "work.proto"];
    files.iter().for_each(|file| println!("cargo::rerun-if-changed={file}"));
    tonic_prost_build::configure()
        .bytes(".tokenstorm.Prepare")
        .bytes(".tokenstorm.Frame.records")
        .compile_fds(protox::compile(files, ["."])?)?;
    Ok(())
}
