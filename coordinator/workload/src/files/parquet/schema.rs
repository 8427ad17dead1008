//! The nesting of a Parquet file's columns, which turns their levels back into lists and objects.

use std::ops::Range;

use parquet::basic::{ConvertedType, Repetition};
use parquet::schema::types::Type;

use super::column::Column;
use super::error::{MAX_DEPTH, ReadError};
use crate::files::limits::MAX_ROW_BYTES;

pub struct Node {
    shape: Shape,
    /// The columns under it.
    columns: Range<usize>,
    /// Below this definition level, it is null or an empty list.
    definition: i16,
}

enum Shape {
    Value,
    /// Each name is JSON text.
    Object(Vec<(String, Node)>),
    /// A value with this repetition level starts another item.
    List {
        item: Box<Node>,
        repetition: i16,
    },
    /// A list of keys and values.
    Map {
        key: Box<Node>,
        value: Box<Node>,
        repetition: i16,
    },
    /// A list or map that may be null.
    Optional(Box<Node>),
}

#[derive(Clone, Copy, Default)]
struct Levels {
    definition: i16,
    repetition: i16,
    depth: usize,
}

impl Node {
    pub fn root(schema: &Type) -> Result<Self, ReadError> {
        Self::of_content(schema, Levels::default(), &mut 0)
    }

    fn of_field(field: &Type, outer: Levels, next_column: &mut usize) -> Result<Self, ReadError> {
        let levels = outer.inside(field)?;
        let content = Self::of_content(field, levels, next_column)?;
        Ok(if is_repeated(field) { content.in_list(levels) } else { content })
    }

    fn in_list(self, Levels { definition, repetition, .. }: Levels) -> Self {
        let columns = self.columns.clone();
        Self { shape: Shape::List { item: self.into(), repetition }, columns, definition }
    }

    fn of_content(
        field: &Type,
        levels: Levels,
        next_column: &mut usize,
    ) -> Result<Self, ReadError> {
        let first = *next_column;
        let children = if field.is_group() { field.get_fields() } else { &[] };
        let shape = match (field.get_basic_info().converted_type(), children) {
            _ if field.is_primitive() => {
                *next_column += 1;
                Shape::Value
            }
            (ConvertedType::LIST, [items]) if is_repeated(items) => {
                Shape::Optional(Self::of_list(items, levels, next_column)?.into())
            }
            (ConvertedType::MAP | ConvertedType::MAP_KEY_VALUE, [pairs])
                if is_repeated(pairs) && pairs.is_group() && pairs.get_fields().len() == 2 =>
            {
                let inner = levels.inside(pairs)?;
                let key = Self::of_field(&pairs.get_fields()[0], inner, next_column)?.into();
                let value = Self::of_field(&pairs.get_fields()[1], inner, next_column)?.into();
                let shape = Shape::Map { key, value, repetition: inner.repetition };
                let map =
                    Self { shape, columns: first..*next_column, definition: inner.definition };
                Shape::Optional(map.into())
            }
            _ => {
                let fields = children.iter().map(|child| {
                    let name = serde_json::Value::from(child.name()).to_string();
                    Ok((name, Self::of_field(child, levels, next_column)?))
                });
                Shape::Object(fields.collect::<Result<_, ReadError>>()?)
            }
        };
        Ok(Self { shape, columns: first..*next_column, definition: levels.definition })
    }

    /// Most writers put each item in a group of its own. Older ones repeat the item itself.
    fn of_list(items: &Type, outer: Levels, next_column: &mut usize) -> Result<Self, ReadError> {
        let is_item = items.name() == "array" || items.name().ends_with("_tuple");
        match (items.is_group() && !is_item).then(|| items.get_fields()) {
            Some([item]) => {
                let levels = outer.inside(items)?;
                Ok(Self::of_field(item, levels, next_column)?.in_list(levels))
            }
            _ => Self::of_field(items, outer, next_column),
        }
    }

    /// Writes the row at which the columns stand.
    pub fn write_row(&self, columns: &mut [Column], json: &mut Vec<u8>) -> Result<(), ReadError> {
        self.write(columns, json, true)?;
        columns.iter().all(Column::is_at_end).then_some(()).ok_or(ReadError::Inconsistent)
    }

    /// A struct has the fields of all its rows, so those that are null are left out, but for the
    /// row's own.
    fn write(
        &self,
        columns: &mut [Column],
        json: &mut Vec<u8>,
        is_row: bool,
    ) -> Result<(), ReadError> {
        if json.len() > MAX_ROW_BYTES {
            return Err(ReadError::RowTooLong);
        }
        let own = columns.get_mut(self.columns.clone()).ok_or(ReadError::Inconsistent)?;
        let Some(first) = own.first_mut() else {
            json.extend(b"{}");
            return Ok(());
        };
        if first.definition()? < self.definition {
            own.iter_mut().for_each(Column::skip);
            json.extend(match self.shape {
                Shape::List { .. } => &b"[]"[..],
                Shape::Map { .. } => b"{}",
                _ => b"null",
            });
            return Ok(());
        }
        let goes_on =
            |columns: &[Column], level| columns[self.columns.start].repetition() == Some(level);
        match &self.shape {
            Shape::Value => first.write_value(json)?,
            Shape::Optional(inner) => inner.write(columns, json, false)?,
            Shape::Object(fields) => {
                json.push(b'{');
                for (name, field) in fields {
                    let start = json.len();
                    json.extend(name.bytes().chain(*b":"));
                    field.write(columns, json, false)?;
                    json.push(b',');
                    if !is_row && json[start + name.len()..] == *b":null," {
                        json.truncate(start);
                    }
                }
                close(json, b'}');
            }
            Shape::List { item, repetition } => {
                json.push(b'[');
                while json.last() == Some(&b'[') || goes_on(columns, *repetition) {
                    item.write(columns, json, false)?;
                    json.push(b',');
                }
                close(json, b']');
            }
            Shape::Map { key, value, repetition } => {
                json.push(b'{');
                while json.last() == Some(&b'{') || goes_on(columns, *repetition) {
                    let start = json.len();
                    key.write(columns, json, false)?;
                    if json[start] != b'"' {
                        let text = String::from_utf8_lossy(&json.split_off(start)).into_owned();
                        json.extend(serde_json::Value::from(text).to_string().bytes());
                    }
                    json.push(b':');
                    value.write(columns, json, false)?;
                    json.push(b',');
                }
                close(json, b'}');
            }
        }
        Ok(())
    }
}

impl Levels {
    fn inside(self, field: &Type) -> Result<Self, ReadError> {
        let levels = Self {
            definition: self.definition + i16::from(field.is_optional() || is_repeated(field)),
            repetition: self.repetition + i16::from(is_repeated(field)),
            depth: self.depth + 1,
        };
        (levels.depth <= MAX_DEPTH).then_some(levels).ok_or(ReadError::TooDeep)
    }
}

fn is_repeated(field: &Type) -> bool {
    let info = field.get_basic_info();
    info.has_repetition() && info.repetition() == Repetition::REPEATED
}

fn close(json: &mut Vec<u8>, bracket: u8) {
    json.pop_if(|last| *last == b',');
    json.push(bracket);
}
