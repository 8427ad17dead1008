//! Compressed files, and Parquet files that pyarrow 27 wrote.

use std::io::Write;
use std::panic::AssertUnwindSafe;

use flate2::write::GzEncoder;
use tokenstorm_workload::parquet_being_decoded;

use super::datasets::{dataset, shown};
use super::traces::{AZURE, ROWS, replay, replay_with};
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
    assert_eq!(replay(zstd::encode_all(AZURE.as_bytes(), 0).unwrap()).rows(), ROWS);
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

macro_rules! parquet {
    ($name:literal) => {
        &include_bytes!(concat!("parquet/", $name, ".parquet"))[..]
    };
}

#[test]
fn parquet_s_lists_and_structs_are_read_whatever_its_pages() {
    let tools = r#"[{"type":"function","function":{"name":"f"}},{"type":"function","function":{"name":"g","description":"d"}}]"#;
    let chat = format!("q +{tools}/99 then <Assistant>[c1 f{{}}]<Toolc1>7/99");
    let packed_again = gzip(parquet!("chats-snappy"));
    for content in
        [parquet!("chats-snappy"), parquet!("chats-zstd"), parquet!("chats-gzip"), &packed_again]
    {
        let (_directory, plan) = dataset("a.parquet", content);
        assert_eq!(shown(&plan, 4), ["one, é/5", &chat, "<System>s<User>two/7", "one, é/5"]);
        assert_says(&open(&plan).notes()[0], "no prompt are left out (2 rows, the first on row 2)");
    }
}

#[test]
fn parquet_s_times_maps_decimals_and_bytes_are_read() {
    assert_eq!(replay(parquet!("trace")).rows(), ROWS);
    let by_offset = replay_with(parquet!("trace"), |trace| {
        (trace.columns.time, trace.columns.time_unit) =
            (Some("offset".into()), Some(Micros::SECOND));
    });
    assert_eq!(by_offset.rows(), ROWS);
    let (_directory, plan) = dataset("a", parquet!("image"));
    assert_eq!(shown(&plan, 1), ["<User>q[data:image/png;base64,iVBORw0KGgoAAAANSUhEUg==]/99"]);
}

#[test]
fn a_parquet_file_that_cannot_be_read_is_refused_with_the_cause() {
    for (content, cause) in [
        (&parquet!("chats-zstd")[..900], "damaged or cut short"),
        (parquet!("brotli"), "compressed with Brotli"),
        (parquet!("long-value"), "a row that is longer than 64 MiB"),
        // One text of 1 MiB, 100,000 times in a list.
        (parquet!("long-list"), "a row that is longer than 64 MiB"),
    ] {
        assert_says(&refusal(&dataset("a.parquet", content).1), cause);
    }
}

#[test]
fn a_panic_over_a_damaged_byte_is_known_to_be_the_file_s_fault() {
    let whole = parquet!("chats-zstd");
    let is_refused = |&at: &usize| {
        let mut content = whole.to_vec();
        content[at] ^= 1 << (at % 8);
        let (_directory, plan) = dataset("a.parquet", content);
        let opened = std::panic::catch_unwind(AssertUnwindSafe(|| Workload::open(Arc::new(plan))));
        assert_eq!(opened.is_err(), parquet_being_decoded().is_some(), "byte {at}");
        !matches!(opened, Ok(Ok(_)))
    };
    assert!((5..whole.len() - 4).filter(is_refused).count() > whole.len() / 4);
}
