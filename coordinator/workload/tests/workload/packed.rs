//! Compressed files.

use std::io::Write;

use flate2::write::GzEncoder;

use super::datasets::{dataset, shown};
use super::traces::{AZURE, ROWS, replay};
use super::*;

fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn a_gzipped_file_reads_as_the_plain_one_does() {
    for (name, members) in [
        ("a.CSV.gz", ["\u{feff}id,prompt\r\n1,o", "ne\r\n2,two"]),
        ("a.jsonl", ["{\"prompt\": \"one\"}\n", "{\"prompt\": \"two\"}\n"]),
        ("a.gz", ["one\ntwo", ""]),
    ] {
        let (_directory, plan) = dataset(name, members.map(gzip).concat());
        assert_eq!(shown(&plan, 3), ["one/99", "two/99", "one/99"], "{name}");
    }
    assert_eq!(replay(gzip(AZURE)).rows(), ROWS);
}

#[test]
fn a_file_that_cannot_be_unpacked_is_refused_with_the_cause() {
    let whole = gzip("a prompt\n".repeat(1000));
    let mut damaged = whole.clone();
    damaged[whole.len() - 6] ^= 1;
    let tar = [&[0; 257][..], b"ustar"].concat();
    for (content, cause) in [
        (whole[..whole.len() - 9].to_vec(), "damaged or cut short"),
        (damaged, "damaged or cut short"),
        (gzip(&whole), "compressed twice"),
        (gzip(tar), "it is an archive"),
        (gzip(""), "the file is empty"),
        (b"PK\x03\x04".into(), "export it as CSV"),
        (b"version https://git-lfs.github.com/spec/v1\n".into(), "git lfs pull"),
    ] {
        assert_says(&refusal(&dataset("a.gz", content).1), cause);
    }
}
