//! A row's image, as a URL that an API takes.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use common::plan::Images;
use serde_json::Value;

use super::error::RowError;

/// Reads a link, a `data:` URL, base64, a path, or the `{bytes, path}` of Hugging Face. A path
/// counts from `folder`; without one, no file is opened.
pub fn url_of(image: &Value, folder: Option<&Path>) -> Result<String, RowError> {
    let inner = ["bytes", "url", "src", "path"].iter().find_map(|name| image[name].as_str());
    let text = image.as_str().or(inner).unwrap_or_default().trim();
    let failed = |cause: &str| RowError::Image { name: text.into(), cause: cause.into() };
    if ["data:", "http://", "https://"].iter().any(|start| text.starts_with(start)) {
        return Ok(text.into());
    }
    let start = text.get(..16).and_then(|start| STANDARD.decode(start).ok());
    if let Some(media_type) = start.as_deref().and_then(media_type) {
        return Ok(format!("data:{media_type};base64,{text}"));
    }
    let folder = folder.ok_or_else(|| failed("a downloaded dataset may not name a file"))?;
    let path = folder.join(text);
    if !path.is_file() {
        return Err(failed("it is no link, base64 or file; paths are relative to the dataset"));
    }
    let mut bytes = Vec::new();
    let read =
        File::open(path).and_then(|file| file.take(Images::MAX_BYTES).read_to_end(&mut bytes));
    if read.map_err(|error| failed(&error.to_string()))? as u64 == Images::MAX_BYTES {
        return Err(failed(&format!("the limit is {} MiB", Images::MAX_BYTES >> 20)));
    }
    // So a row cannot have any other file of this machine sent to the endpoint.
    let media_type = media_type(&bytes).ok_or_else(|| failed("it is no PNG, JPEG, GIF or WebP"))?;
    Ok(format!("data:{media_type};base64,{}", STANDARD.encode(bytes)))
}

fn media_type(bytes: &[u8]) -> Option<&'static str> {
    match bytes {
        [0x89, b'P', b'N', b'G', ..] => Some("image/png"),
        [0xff, 0xd8, 0xff, ..] => Some("image/jpeg"),
        [b'G', b'I', b'F', b'8', ..] => Some("image/gif"),
        [b'R', b'I', b'F', b'F', _, _, _, _, b'W', b'E', b'B', b'P', ..] => Some("image/webp"),
        _ => None,
    }
}
