use quote::ToTokens;
use syn::{Attribute, Error, FnArg, ImplItem, ImplItemFn, ItemImpl, PatType, Result, Type};

use super::attr::Options;
use super::step_attr::{Kind, StepOptions};
use super::valid::check_method;

pub struct Process<'a> {
    pub options: Options,
    pub block: &'a ItemImpl,
    pub steps: Vec<Step<'a>>,
}

pub struct Step<'a> {
    pub options: StepOptions,
    pub attribute: &'a Attribute,
    pub method: &'a ImplItemFn,
    pub event: Option<&'a Type>,
    /// Those after `self` and the event.
    pub arguments: Vec<&'a PatType>,
}

impl<'a> Process<'a> {
    pub fn new(options: Options, block: &'a ItemImpl) -> Result<Self> {
        let mut steps = Vec::new();
        for method in methods(block) {
            let mut marks = (method.attrs.iter())
                .filter_map(|attribute| Some((Kind::meant_by(attribute)?, attribute)));
            let Some((kind, attribute)) = marks.next() else { continue };
            if let Some((_, second)) = marks.next() {
                let message =
                    "a method is one step: write another for this, and have it call the first";
                return Err(Error::new_spanned(second, message));
            }
            steps.push(Step::new(StepOptions::read(kind, attribute)?, attribute, method)?);
        }
        Ok(Self { options, block, steps })
    }

    pub fn steps_of(&self, kind: Kind) -> impl Iterator<Item = &Step<'a>> + Clone {
        self.steps.iter().filter(move |step| step.options.kind == kind)
    }
}

impl<'a> Step<'a> {
    fn new(options: StepOptions, attribute: &'a Attribute, method: &'a ImplItemFn) -> Result<Self> {
        check_method(options.kind, method)?;
        let mut arguments = method.sig.inputs.iter().filter_map(|argument| match argument {
            FnArg::Typed(argument) => Some(argument),
            FnArg::Receiver(_) => None,
        });
        let no_event = || {
            let message = "this step takes its event first, as in `event: OrderPlaced`";
            Error::new(method.sig.paren_token.span.join(), message)
        };
        let event = match options.kind.has_event() {
            true => Some(&*arguments.next().ok_or_else(no_event)?.ty),
            false => None,
        };
        Ok(Self { options, attribute, method, event, arguments: arguments.collect() })
    }

    /// The field that `by` names, as in `order.id`.
    pub fn field(&self) -> String {
        self.options.by.to_token_stream().to_string().replace(' ', "")
    }
}

pub fn methods(block: &ItemImpl) -> impl Iterator<Item = &ImplItemFn> {
    block.items.iter().filter_map(|item| match item {
        ImplItem::Fn(method) => Some(method),
        _ => None,
    })
}

pub fn without_step_attributes(block: &ItemImpl) -> ItemImpl {
    let mut block = block.clone();
    for item in &mut block.items {
        if let ImplItem::Fn(method) = item {
            method.attrs.retain(|attribute| Kind::meant_by(attribute).is_none());
        }
    }
    block
}
