//! Synthetic pictures: stripes in two random colours, at one bit a pixel.

use base64::Engine;
use common::Image;
use common::plan::Images;
use common::random::Key;
use rand::Rng;

const STRIPE_ROWS: usize = 16;

pub fn draw(size: Images, key: Key) -> Image {
    let (width, height) = (size.width.max(1), size.height.max(1));
    let png =
        encode(width, height, key).expect("the pixels match the header, and memory takes them");
    let base64 = base64::engine::general_purpose::STANDARD.encode(png);
    Image::Inline { media_type: "image/png".into(), base64: base64.into() }
}

fn encode(width: u32, height: u32, key: Key) -> Result<Vec<u8>, png::EncodingError> {
    let mut generator = key.generator();
    let mut palette = [0; 6];
    generator.fill_bytes(&mut palette);
    let row_bytes = width.div_ceil(8) as usize;
    let mut pixels = vec![0; row_bytes * height as usize];
    for stripe in pixels.chunks_mut(row_bytes * STRIPE_ROWS) {
        stripe.fill(generator.next_u32() as u8);
    }

    let mut png = Vec::with_capacity(pixels.len() * 2);
    let mut encoder = png::Encoder::new(&mut png, width, height);
    encoder.set_color(png::ColorType::Indexed);
    encoder.set_depth(png::BitDepth::One);
    encoder.set_palette(&palette[..]);
    encoder.set_compression(png::Compression::NoCompression);
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    writer.finish()?;
    Ok(png)
}
