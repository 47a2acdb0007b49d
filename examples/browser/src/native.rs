//! Prints what the host makes of `picture.png`, for the page to compare with.

use kernelsmith::Backend;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let picture = image::load_from_memory(include_bytes!("../picture.png"))?.into_rgba8();
    let (size, mut edges) =
        ([picture.height(), picture.width()].map(|len| len as usize), vec![0; picture.len()]);
    let checksum = kernelsmith_browser::find_edges(&picture, &mut edges, size)?;
    println!(r#"{{"backend":"{}","checksum":{checksum}}}"#, Backend::selected()?);
    Ok(())
}
