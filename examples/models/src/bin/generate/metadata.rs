//! Typed access to the keys of a GGUF file.
//!
//! A key of the wrong type is an error, so that it never passes for an absent key and gets a default.

use anyhow::{Context, Result};
use gguf_rs_lib::format::MetadataValue;
use std::collections::HashMap;

#[derive(Clone, Copy)]
pub struct Metadata<'a>(pub &'a HashMap<String, MetadataValue>);

impl<'a> Metadata<'a> {
    pub fn optional<T: FromValue<'a>>(self, key: &str) -> Result<Option<T>> {
        let convert = |value: &'a MetadataValue| {
            T::from_value(value).with_context(|| {
                format!("its `{key}` has an unusable value, of type {}", value.value_type())
            })
        };
        self.0.get(key).map(convert).transpose()
    }

    pub fn required<T: FromValue<'a>>(self, key: &str) -> Result<T> {
        self.optional(key)?.with_context(|| format!("it has no `{key}`"))
    }
}

pub trait FromValue<'a>: Sized {
    fn from_value(value: &'a MetadataValue) -> Option<Self>;
}

impl<'a> FromValue<'a> for &'a str {
    fn from_value(value: &'a MetadataValue) -> Option<Self> {
        value.as_str()
    }
}

impl FromValue<'_> for bool {
    fn from_value(value: &MetadataValue) -> Option<Self> {
        value.as_bool()
    }
}

/// Writers differ in the width and the sign of their integers.
impl FromValue<'_> for u32 {
    fn from_value(value: &MetadataValue) -> Option<Self> {
        value.as_u64().or_else(|| value.as_i64()?.try_into().ok())?.try_into().ok()
    }
}

/// Some vocabularies store their scores as integers.
impl FromValue<'_> for f32 {
    fn from_value(value: &MetadataValue) -> Option<Self> {
        value.as_f64().or_else(|| Some(value.as_i64()? as f64)).map(|number| number as f32)
    }
}

impl<'a, T: FromValue<'a>> FromValue<'a> for Vec<T> {
    fn from_value(value: &'a MetadataValue) -> Option<Self> {
        let MetadataValue::Array(array) = value else { return None };
        array.iter().map(T::from_value).collect()
    }
}
