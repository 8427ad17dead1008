//! Declares a table's keys once, as the fields of a struct.
//!
//! The shape check, `--set` and the JSON Schema use the table's [`Kind`]. Resolving reads the
//! struct's fields, so a misspelt key, or a key of another table, does not compile.

use std::marker::PhantomData;
use std::ops::Deref;

use crate::kind::{Key, Kind};
use crate::node::Node;

/// A value that holds declared keys.
pub trait Declared<'a>: Sized {
    const KIND: Kind;

    fn new(node: Node<'a>) -> Self;

    /// The keys that a field of this type adds to its table.
    fn keys(name: &'static str, help: &'static str) -> Vec<Key> {
        vec![Key { name, kind: Self::KIND, help }]
    }

    fn field(table: &Node<'a>, name: &str) -> Self {
        Self::new(table.child(name))
    }
}

/// A group of keys that several tables share. They are written directly in each of those tables.
pub struct Flatten<T>(T);

impl<'a, T: Declared<'a>> Declared<'a> for Flatten<T> {
    const KIND: Kind = T::KIND;

    fn new(node: Node<'a>) -> Self {
        Self(T::new(node))
    }

    fn keys(_: &'static str, _: &'static str) -> Vec<Key> {
        T::KIND.keys()
    }

    fn field(table: &Node<'a>, _: &str) -> Self {
        Self::new(table.clone())
    }
}

impl<T> Deref for Flatten<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

/// At most `MAX` tables, or one on its own.
pub struct ListOf<'a, T, const MAX: usize> {
    pub node: Node<'a>,
    item: PhantomData<T>,
}

impl<'a, T: Declared<'a>, const MAX: usize> Declared<'a> for ListOf<'a, T, MAX> {
    const KIND: Kind = Kind::List(&T::KIND, MAX);

    fn new(node: Node<'a>) -> Self {
        Self { node, item: PhantomData }
    }
}

impl<'a, T: Declared<'a>, const MAX: usize> ListOf<'a, T, MAX> {
    pub fn tables(&self) -> Vec<T> {
        self.node.items().into_iter().map(T::new).collect()
    }

    /// The list read as one table, as in the path `endpoint.url`.
    pub fn single(&self) -> T {
        T::new(self.node.clone())
    }

    /// Stands for every table, as in the path `request.*.stream`.
    pub fn wildcard(&self) -> T {
        T::field(&self.node, "*")
    }
}

/// At most `MAX` tables, under names that the user chooses.
pub struct MapOf<'a, T, const MAX: usize> {
    node: Node<'a>,
    item: PhantomData<T>,
}

impl<'a, T: Declared<'a>, const MAX: usize> Declared<'a> for MapOf<'a, T, MAX> {
    const KIND: Kind = Kind::Map(&T::KIND, MAX);

    fn new(node: Node<'a>) -> Self {
        Self { node, item: PhantomData }
    }
}

impl<'a, T: Declared<'a>, const MAX: usize> MapOf<'a, T, MAX> {
    pub fn tables(&self) -> Vec<T> {
        self.node.entries().map(T::new).collect()
    }
}

/// Each key is `name = KIND, "help";` for a plain value, or `name: Type, "help";` for one that
/// holds declared keys. `Table or KIND { .. }` lets a plain value be written in the table's place.
macro_rules! tables {
    ($(
        $(#[$doc:meta])*
        $table:ident $(or $plain:path)? {
            $($name:ident $(: $type:ty)? $(= $kind:expr)? $(, $help:literal)?;)*
        }
    )*) => {$(
        $(#[$doc])*
        pub struct $table<'a> {
            node: Node<'a>,
            $(pub $name: tables!(@type $($type)?),)*
        }

        impl<'a> Declared<'a> for $table<'a> {
            const KIND: Kind = tables!(@kind $($plain)?; Kind::Table(|| {
                let keys: &[Vec<Key>] = &[$(
                    tables!(@keys stringify!($name), concat!($($help)?) $(, : $type)? $(, = $kind)?)
                ),*];
                keys.concat()
            }));

            fn new(node: Node<'a>) -> Self {
                Self { $($name: tables!(@field node, stringify!($name) $(, $type)?),)* node }
            }
        }

        impl<'a> std::ops::Deref for $table<'a> {
            type Target = Node<'a>;
            fn deref(&self) -> &Node<'a> {
                &self.node
            }
        }
    )*};
    (@type) => { Node<'a> };
    (@type $type:ty) => { $type };
    (@kind ; $table:expr) => { $table };
    (@kind $plain:path; $table:expr) => { Kind::Either(&[$plain, $table]) };
    (@keys $name:expr, $help:expr, : $type:ty) => { <$type>::keys($name, $help) };
    (@keys $name:expr, $help:expr, = $kind:expr) => {
        vec![Key { name: $name, kind: const { $kind }, help: $help }]
    };
    (@field $node:ident, $name:expr) => { $node.child($name) };
    (@field $node:ident, $name:expr, $type:ty) => { <$type>::field(&$node, $name) };
}

pub(crate) use tables;
