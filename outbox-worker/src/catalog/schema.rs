//! Whether every payload that fits one JSON Schema fits another. It knows the keywords that schemars
//! writes, and in doubt says no.

use std::collections::HashMap;
use std::fmt;

use serde_json::Value;

use super::shapes::{Budget, Shape, shapes};

const ANYTHING: &Value = &Value::Bool(true);
const MAX_DEPTH: usize = 200;

#[derive(Clone, Debug)]
pub(super) struct Misfit {
    /// Each part begins with a dot or a bracket.
    path: String,
    why: String,
}

impl From<String> for Misfit {
    fn from(why: String) -> Self {
        Self { path: String::new(), why }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.path.trim_start_matches('.') {
            "" => formatter.write_str(&self.why),
            path => write!(formatter, "in `{path}`, {}", self.why),
        }
    }
}

type Fit = Result<(), Misfit>;

pub(super) struct Comparison<'d> {
    old: &'d Shape,
    new: &'d Shape,
    /// A pair that is still being compared counts as fitting, which ends a recursive type.
    known: HashMap<(String, String), Fit>,
    budget: Budget,
    depth: usize,
}

impl<'d> Comparison<'d> {
    /// Takes the definitions that each side's references lead to.
    pub fn new(old: &'d Shape, new: &'d Shape) -> Self {
        Self { old, new, known: HashMap::new(), budget: Budget::default(), depth: 0 }
    }

    pub fn fits(&mut self, old: &Value, new: &Value) -> Fit {
        let pair = (old.to_string(), new.to_string());
        self.budget.spend(if self.depth > MAX_DEPTH {
            usize::MAX
        } else {
            1 + pair.0.len() / 64
        })?;
        if let Some(fit) = self.known.get(&pair) {
            return fit.clone();
        }
        self.known.insert(pair.clone(), Ok(()));
        let written = shapes(old, self.old, &mut self.budget, 0)?;
        let accepted = shapes(new, self.new, &mut self.budget, 0)?;
        self.depth += 1;
        let fit = written.iter().try_for_each(|shape| self.fits_any(shape, &accepted));
        self.depth -= 1;
        self.known.insert(pair, fit.clone());
        fit
    }

    fn fits_at(&mut self, part: &str, old: &Value, new: &Value) -> Fit {
        self.fits(old, new)
            .map_err(|Misfit { path, why }| Misfit { path: part.to_owned() + &path, why })
    }

    fn fits_any(&mut self, old: &Shape, accepted: &[Shape]) -> Fit {
        let mut nearest = None;
        for new in accepted.iter().filter(|new| is_of_kind(old, new)) {
            match self.fits_one(old, new) {
                Ok(()) => return Ok(()),
                Err(misfit) if variant(old) == variant(new) => nearest = nearest.or(Some(misfit)),
                Err(_) => {}
            }
        }
        Err(nearest.unwrap_or_else(|| {
            let kind = old.get("type").and_then(Value::as_str);
            let what = old.get("const").or(variant(old)).map(Value::to_string);
            format!("{} is no longer accepted", what.as_deref().or(kind).unwrap_or("any value"))
                .into()
        }))
    }

    fn fits_one(&mut self, old: &Shape, new: &Shape) -> Fit {
        let kind = old.get("type").and_then(Value::as_str).unwrap_or_default();
        let narrows = |least, most| {
            let (old, new) = (bounds(old, least, most), bounds(new, least, most));
            new.0 > old.0 || new.1 < old.1
        };
        let differs =
            |keyword| new.get(keyword).is_some_and(|value| old.get(keyword) != Some(value));
        match kind {
            _ if new.contains_key("const") => Ok(()),
            "integer" | "number" if narrows("minimum", "maximum") => {
                Err("the range of numbers is narrower".to_owned().into())
            }
            "string"
                if narrows("minLength", "maxLength") || differs("format") || differs("pattern") =>
            {
                Err("the text must now have a certain form".to_owned().into())
            }
            "array" if narrows("minItems", "maxItems") => {
                Err("the length has changed".to_owned().into())
            }
            "array" => self.items_fit(old, new),
            "object" => self.fields_fit(old, new),
            _ => Ok(()),
        }
    }

    fn items_fit(&mut self, old: &Shape, new: &Shape) -> Fit {
        let length =
            |shape: &Shape| shape.get("items").and_then(Value::as_array).map_or(0, Vec::len);
        match length(old).max(length(new)) {
            0 => self.fits_at("[]", item(old, 0), item(new, 0)),
            tuple => (0..tuple).try_for_each(|place| {
                self.fits_at(&format!("[{place}]"), item(old, place), item(new, place))
            }),
        }
    }

    fn fields_fit(&mut self, old: &Shape, new: &Shape) -> Fit {
        if let Some(name) = required(new).find(|name| !required(old).any(|known| known == *name)) {
            return Err(format!("the field {name} is now required").into());
        }
        let others = |shape: &'_ Shape| shape.get("additionalProperties").cloned();
        let (old_others, new_others) = (others(old), others(new).unwrap_or(true.into()));
        for (name, written) in entries(old, "properties") {
            let accepted = new.get("properties").and_then(|fields| fields.get(name));
            if accepted.is_none() && new_others == false {
                return Err(format!("the field {name:?} is no longer accepted").into());
            }
            self.fits_at(&format!(".{name}"), written, accepted.unwrap_or(&new_others))?;
        }
        // A map's keys may be held to a pattern, as those of integers are.
        for (pattern, written) in entries(old, "patternProperties") {
            let accepted = new.get("patternProperties").and_then(|patterns| patterns.get(pattern));
            self.fits_at(".*", written, accepted.unwrap_or(&new_others))?;
        }
        // A struct takes any other fields, but never wrote one.
        old_others.map_or(Ok(()), |written| self.fits_at(".*", &written, &new_others))
    }
}

fn is_of_kind(old: &Shape, new: &Shape) -> bool {
    let allows = |keyword| new.get(keyword).is_none_or(|value| old.get(keyword) == Some(value));
    let is = |shape: &Shape, kind: &str| shape.get("type").is_some_and(|value| value == kind);
    (allows("type") || is(old, "integer") && is(new, "number")) && allows("const")
}

/// The name of the enum variant that an object stands for, if it does.
fn variant(shape: &Shape) -> Option<&Value> {
    let is_wrapper = entries(shape, "properties").count() == 1
        && shape.get("additionalProperties").is_some_and(|others| others == false);
    let tag = entries(shape, "properties").find_map(|(_, field)| field.get("const"));
    tag.or_else(|| required(shape).next().filter(|_| is_wrapper))
}

fn entries<'s>(
    shape: &'s Shape,
    keyword: &str,
) -> impl Iterator<Item = (&'s String, &'s Value)> + use<'s> {
    shape.get(keyword).and_then(Value::as_object).into_iter().flatten()
}

fn required(shape: &Shape) -> impl Iterator<Item = &Value> {
    shape.get("required").and_then(Value::as_array).into_iter().flatten()
}

fn item(shape: &Shape, place: usize) -> &Value {
    match shape.get("items") {
        Some(Value::Array(tuple)) => tuple.get(place).unwrap_or(ANYTHING),
        items => items.unwrap_or(ANYTHING),
    }
}

/// By these keywords, and by a format such as `uint32`.
fn bounds(shape: &Shape, least: &str, most: &str) -> (f64, f64) {
    let number = |keyword| {
        shape.get("const").and_then(Value::as_f64).or_else(|| shape.get(keyword)?.as_f64())
    };
    let format = shape.get("format").and_then(Value::as_str).unwrap_or_default();
    let (low, high) =
        match format.split_once("int").map(|(sign, bits)| (sign, bits.parse().unwrap_or(64.0))) {
            Some(("u", bits)) => (0.0, f64::exp2(bits) - 1.0),
            Some(("", bits)) => (-f64::exp2(bits - 1.0), f64::exp2(bits - 1.0) - 1.0),
            _ if least == "minimum" => (f64::NEG_INFINITY, f64::INFINITY),
            _ => (0.0, f64::INFINITY),
        };
    (number(least).unwrap_or(low).max(low), number(most).unwrap_or(high).min(high))
}
