//! One column of a Parquet row group, a row at a time.

use std::io::{self, Write};

use base64::Engine;
use jiff::Timestamp;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit};
use parquet::column::reader::{ColumnReader, ColumnReaderImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::ParquetError;
use parquet::file::reader::RowGroupReader;
use parquet::schema::types::ColumnDescriptor;
use serde::Serialize;

use super::error::ReadError;
use crate::files::limits::MAX_ROW_BYTES;

pub struct Column {
    values: Box<dyn Values>,
    meaning: Meaning,
    max_definition: i16,
    /// The levels of the current row. A column with no nulls or lists has none.
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    entries: usize,
    next_entry: usize,
    next_value: usize,
}

/// What a column's numbers or bytes stand for.
#[derive(Clone, Copy)]
enum Meaning {
    Plain,
    Unsigned,
    Decimal { scale: i32 },
    Time { nanos_each: i128 },
    Text,
    Json,
}

impl Meaning {
    fn of(column: &ColumnDescriptor) -> Self {
        let time = |nanos_each| Self::Time { nanos_each };
        match (column.logical_type_ref(), column.converted_type()) {
            (Some(LogicalType::Timestamp(stamp)), _) => match stamp.unit {
                TimeUnit::MILLIS => time(1_000_000),
                TimeUnit::MICROS => time(1_000),
                TimeUnit::NANOS => time(1),
            },
            (_, ConvertedType::TIMESTAMP_MILLIS) => time(1_000_000),
            (_, ConvertedType::TIMESTAMP_MICROS) => time(1_000),
            (_, ConvertedType::DATE) => time(86_400_000_000_000),
            (_, ConvertedType::DECIMAL) => Self::Decimal { scale: column.type_scale() },
            (_, ConvertedType::UINT_32 | ConvertedType::UINT_64) => Self::Unsigned,
            (_, ConvertedType::UTF8 | ConvertedType::ENUM) => Self::Text,
            (_, ConvertedType::JSON) => Self::Json,
            _ => Self::Plain,
        }
    }

    fn write_whole(self, signed: i128, unsigned: u64, json: &mut Vec<u8>) -> io::Result<()> {
        match self {
            Self::Unsigned => write(json, unsigned),
            Self::Decimal { scale: scale @ 1.. } => write(json, signed as f64 / 10_f64.powi(scale)),
            Self::Time { nanos_each } => {
                let time = Timestamp::from_nanosecond(signed.saturating_mul(nanos_each));
                write(json, time.ok().map(|time| time.to_string()))
            }
            _ => write!(json, "{signed}"),
        }
    }

    /// Bytes that are not text, such as an image's, become base64.
    fn write_bytes(self, value: &ByteArray, json: &mut Vec<u8>) -> io::Result<()> {
        let bytes = value.data();
        match (self, str::from_utf8(bytes)) {
            (Self::Decimal { .. }, _) => {
                let sign = -i128::from(bytes.first().is_some_and(|first| *first > 127));
                let whole = bytes.iter().fold(sign, |whole, &byte| whole << 8 | i128::from(byte));
                self.write_whole(whole, 0, json)
            }
            (Self::Json, Ok(text)) if let Ok(value) = text.parse::<serde_json::Value>() => {
                write(json, value)
            }
            (_, Ok(text)) => write(json, text),
            (Self::Text, Err(_)) => Err(io::Error::other("a column of text is not UTF-8")),
            (_, Err(_)) => write(json, base64::engine::general_purpose::STANDARD.encode(bytes)),
        }
    }
}

fn write(json: &mut Vec<u8>, value: impl Serialize) -> io::Result<()> {
    Ok(serde_json::to_writer(json, &value)?)
}

impl Column {
    pub fn new(group: &dyn RowGroupReader, index: usize) -> Result<Self, ReadError> {
        let column = group.metadata().column(index).column_descr();
        let values = match group.get_column_reader(index)? {
            ColumnReader::BoolColumnReader(it) => typed(it, |_, value, json| write(json, value)),
            ColumnReader::FloatColumnReader(it) => typed(it, |_, value, json| write(json, value)),
            ColumnReader::DoubleColumnReader(it) => typed(it, |_, value, json| write(json, value)),
            ColumnReader::Int32ColumnReader(it) => typed(it, |meaning, &value, json| {
                meaning.write_whole(value.into(), value.cast_unsigned().into(), json)
            }),
            ColumnReader::Int64ColumnReader(it) => typed(it, |meaning, &value, json| {
                meaning.write_whole(value.into(), value.cast_unsigned(), json)
            }),
            // Spark's timestamps.
            ColumnReader::Int96ColumnReader(it) => typed(it, |_, value, json| {
                Meaning::Time { nanos_each: 1_000 }.write_whole(value.to_micros().into(), 0, json)
            }),
            ColumnReader::ByteArrayColumnReader(it) => typed(it, Meaning::write_bytes),
            ColumnReader::FixedLenByteArrayColumnReader(it) => {
                typed(it, |meaning, value, json| meaning.write_bytes(value, json))
            }
        };
        Ok(Self {
            values,
            meaning: Meaning::of(column),
            max_definition: column.max_def_level(),
            definitions: Vec::new(),
            repetitions: Vec::new(),
            entries: 0,
            next_entry: 0,
            next_value: 0,
        })
    }

    pub fn next_row(&mut self) -> Result<(), ReadError> {
        self.definitions.clear();
        self.repetitions.clear();
        self.entries = self.values.read_row(&mut self.definitions, &mut self.repetitions)?;
        (self.next_entry, self.next_value) = (0, 0);
        Ok(())
    }

    pub fn is_at_end(&self) -> bool {
        self.next_entry == self.entries
    }

    /// How many of the optional and repeated fields above the next entry are present.
    pub fn definition(&self) -> Result<i16, ReadError> {
        let level = self.definitions.get(self.next_entry).copied().unwrap_or(self.max_definition);
        (self.next_entry < self.entries).then_some(level).ok_or(ReadError::Inconsistent)
    }

    /// Which list the next entry adds an item to; `None` at the end of the row.
    pub fn repetition(&self) -> Option<i16> {
        self.repetitions.get(self.next_entry).copied()
    }

    /// Passes over an entry with no value.
    pub fn skip(&mut self) {
        self.next_entry += 1;
    }

    pub fn write_value(&mut self, json: &mut Vec<u8>) -> Result<(), ReadError> {
        self.values.write(self.next_value, self.meaning, json).ok_or(ReadError::Inconsistent)??;
        self.next_entry += 1;
        self.next_value += 1;
        (json.len() <= MAX_ROW_BYTES).then_some(()).ok_or(ReadError::RowTooLong)
    }
}

/// The values of one row, of whatever type.
trait Values {
    /// Returns the number of entries, with or without a value.
    fn read_row(
        &mut self,
        definitions: &mut Vec<i16>,
        repetitions: &mut Vec<i16>,
    ) -> Result<usize, ParquetError>;
    fn write(&self, index: usize, meaning: Meaning, json: &mut Vec<u8>) -> Option<io::Result<()>>;
}

type WriteValue<T> = fn(Meaning, &<T as DataType>::T, &mut Vec<u8>) -> io::Result<()>;

struct Typed<T: DataType> {
    reader: ColumnReaderImpl<T>,
    values: Vec<T::T>,
    write: WriteValue<T>,
}

fn typed<T: DataType>(reader: ColumnReaderImpl<T>, write: WriteValue<T>) -> Box<dyn Values> {
    Box::new(Typed { reader, values: Vec::new(), write })
}

impl<T: DataType> Values for Typed<T> {
    fn read_row(
        &mut self,
        definitions: &mut Vec<i16>,
        repetitions: &mut Vec<i16>,
    ) -> Result<usize, ParquetError> {
        self.values.clear();
        Ok(self.reader.read_records(1, Some(definitions), Some(repetitions), &mut self.values)?.2)
    }

    fn write(&self, index: usize, meaning: Meaning, json: &mut Vec<u8>) -> Option<io::Result<()>> {
        Some((self.write)(meaning, self.values.get(index)?, json))
    }
}
