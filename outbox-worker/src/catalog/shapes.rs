//! A JSON Schema as a list of plain alternatives, each of one type and with no reference at its top.

use serde_json::{Map, Value};

pub(super) type Shape = Map<String, Value>;

const MAX_DEPTH: usize = 64;
const MAX_STEPS: usize = 2_000_000;

/// Bounds the work, as a file can hold any schema.
#[derive(Default)]
pub(super) struct Budget(usize);

impl Budget {
    pub fn spend(&mut self, steps: usize) -> Result<(), String> {
        self.0 = self.0.saturating_add(steps);
        if self.0 > MAX_STEPS {
            Err("its schema is too intricate to compare".into())
        } else {
            Ok(())
        }
    }
}

pub(super) fn shapes(
    schema: &Value,
    definitions: &Shape,
    budget: &mut Budget,
    depth: usize,
) -> Result<Vec<Shape>, String> {
    budget.spend(if depth > MAX_DEPTH { usize::MAX } else { 1 })?;
    let Some(mut base) = schema.as_object().cloned() else {
        return Ok(if schema == false { Vec::new() } else { vec![Shape::new()] });
    };
    let mut list = |keyword| match base.remove(keyword) {
        Some(Value::Array(schemas)) => Some(schemas),
        _ => None,
    };
    // A value fits one schema from each of these.
    let mut choices: Vec<Vec<Value>> =
        [list("anyOf"), list("oneOf")].into_iter().flatten().collect();
    choices.extend(list("allOf").into_iter().flatten().map(|schema| vec![schema]));
    if let Some(Value::String(path)) = base.remove("$ref") {
        let name = path.rsplit('/').next().unwrap_or_default();
        let target =
            definitions.get(name).ok_or_else(|| format!("the catalog lacks the schema {name}"))?;
        choices.push(vec![target.clone()]);
    }

    let mut all = by_type(base);
    for choice in choices {
        let mut options = Vec::new();
        for schema in &choice {
            options.extend(shapes(schema, definitions, budget, depth + 1)?);
        }
        budget.spend(all.len().saturating_mul(options.len()).saturating_mul(4))?;
        all =
            all.iter().flat_map(|shape| options.iter().map(|option| both(shape, option))).collect();
    }
    Ok(all)
}

fn by_type(mut shape: Shape) -> Vec<Shape> {
    let with = |shape: &Shape, keyword: &str, value: Value| {
        let mut shape = shape.clone();
        if keyword == "const" {
            shape.insert("type".into(), type_of(&value).into());
        }
        shape.insert(keyword.into(), value);
        shape
    };
    if let Some(value) = shape.remove("const") {
        return vec![with(&shape, "const", value)];
    }
    match (shape.remove("enum"), shape.get("type").cloned()) {
        (Some(Value::Array(values)), _) => {
            values.into_iter().map(|value| with(&shape, "const", value)).collect()
        }
        (_, Some(Value::Array(types))) => {
            types.into_iter().map(|name| with(&shape, "type", name)).collect()
        }
        _ => vec![shape],
    }
}

fn type_of(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "boolean",
        Value::Number(number) if number.is_f64() => "number",
        Value::Number(_) => "integer",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// As `#[serde(flatten)]` joins them: the fields of both.
fn both(one: &Shape, other: &Shape) -> Shape {
    let mut joined = one.clone();
    for (keyword, value) in other {
        match (joined.get_mut(keyword), value) {
            (Some(Value::Object(own)), Value::Object(more)) if keyword == "properties" => {
                own.extend(more.clone())
            }
            (Some(Value::Array(own)), Value::Array(more)) if keyword == "required" => {
                own.extend(more.clone())
            }
            _ => _ = joined.insert(keyword.clone(), value.clone()),
        }
    }
    joined
}
