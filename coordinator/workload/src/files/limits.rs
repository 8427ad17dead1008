//! How large a row may be, and how far a file may unpack.

use std::io;

pub const MAX_ROW_BYTES: usize = 64 << 20;
/// Any file may unpack to this much.
pub const FREE_BYTES: u64 = 128 << 20;

/// Refuses a file that unpacks to far more than data would, before it fills the disk.
pub fn check_growth(packed: u64, unpacked: u64, max_ratio: u64) -> io::Result<()> {
    if unpacked > FREE_BYTES && unpacked / max_ratio > packed {
        return Err(io::Error::other(format!(
            "it unpacks to over {} MiB and over {max_ratio} times its size, which is the limit; \
             if that is right, save it as uncompressed text",
            FREE_BYTES >> 20
        )));
    }
    Ok(())
}
