//! The arguments after the event. Each is recognised by its type, so aliases work.

use std::any::{Any, TypeId, type_name};
use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use sqlx::Transaction;

use super::{Context, Death, HandlerError};
use crate::connection::{AnyTransaction, Database, DatabaseKind};
use crate::event::StoredEvent;
use crate::process::call::StepCall;

/// A handler argument: a clone of the value of this type that the worker was given.
///
/// The worker's pool is always there, as `State<PgPool>` or `State<SqlitePool>`. A worker that
/// lacks a value which one of its handlers asks for refuses to start.
#[derive(Clone, Copy, Debug, Default)]
pub struct State<T>(pub T);

impl<T> Deref for State<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for State<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

/// The values behind [`State`], one for each type.
#[derive(Clone, Default)]
#[doc(hidden)]
pub struct States(HashMap<TypeId, Arc<dyn Any + Send + Sync>>);

#[doc(hidden)]
impl States {
    pub fn insert<T: Send + Sync + 'static>(&mut self, value: T) {
        self.0.insert(TypeId::of::<T>(), Arc::new(value));
    }

    pub fn contains(&self, type_id: TypeId) -> bool {
        self.0.contains_key(&type_id)
    }

    pub fn get<T: 'static>(&self) -> Option<&T> {
        self.0.get(&TypeId::of::<T>())?.downcast_ref()
    }
}

/// Everything that one call of a handler can draw on.
#[doc(hidden)]
pub struct Invocation<'a> {
    /// One event, or a batch.
    pub events: &'a [Arc<StoredEvent>],
    /// For a reaction, one for each event.
    pub deaths: &'a [Death],
    pub handler_id: &'a str,
    /// The handler's part of the job id.
    pub job_name: &'a str,
    pub attempt: u32,
    pub is_last_attempt: bool,
    /// When the backfill that made these jobs began, if one did.
    pub replay: Option<i64>,
    pub states: &'a States,
    pub transaction: Option<AnyTransaction<'a>>,
    /// For the handler of a process.
    pub step: Option<StepCall<'a>>,
}

impl Invocation<'_> {
    pub(super) fn lend(&mut self) -> Invocation<'_> {
        let transaction = self.transaction.as_mut().map(AnyTransaction::lend);
        Invocation { transaction, step: self.step.as_mut().map(StepCall::lend), ..*self }
    }

    pub(crate) fn first_event(&self) -> Result<&Arc<StoredEvent>, HandlerError> {
        Ok(self.events.first().ok_or("the handler was called without an event")?)
    }
}

/// What an argument asks of the worker, checked when it starts.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub enum Need {
    Nothing,
    State { type_id: fn() -> TypeId, type_name: fn() -> &'static str },
    Transaction(DatabaseKind),
    Death { is_batch: bool },
    Step,
}

#[diagnostic::on_unimplemented(
    message = "a handler cannot take `{Self}`",
    label = "not a handler argument",
    note = "after the event, a handler takes `Context`, `State<T>` where `T: Clone + Send + Sync`, \
            or `&mut Transaction<'_, Postgres>` (or `Sqlite`) of sqlx 0.9"
)]
#[doc(hidden)]
pub trait Argument<'a>: Sized {
    const NEED: Need;

    fn extract(invocation: &mut Invocation<'a>) -> Result<Self, HandlerError>;
}

#[diagnostic::do_not_recommend]
impl Argument<'_> for Context {
    const NEED: Need = Need::Nothing;

    fn extract(invocation: &mut Invocation<'_>) -> Result<Self, HandlerError> {
        Self::of(invocation)
    }
}

#[diagnostic::do_not_recommend]
impl<T: Clone + Send + Sync + 'static> Argument<'_> for State<T> {
    const NEED: Need = Need::State { type_id: TypeId::of::<T>, type_name: type_name::<T> };

    fn extract(invocation: &mut Invocation<'_>) -> Result<Self, HandlerError> {
        let value = invocation.states.get::<T>().cloned();
        Ok(Self(value.ok_or_else(|| format!("the worker has no `State<{}>`", type_name::<T>()))?))
    }
}

#[diagnostic::do_not_recommend]
impl<'a, DB: Database> Argument<'a> for &'a mut Transaction<'static, DB> {
    const NEED: Need = Need::Transaction(DB::KIND);

    fn extract(invocation: &mut Invocation<'a>) -> Result<Self, HandlerError> {
        let transaction = invocation.transaction.take().and_then(DB::recover_transaction);
        Ok(transaction.ok_or_else(|| format!("the worker has no {} transaction", DB::KIND))?)
    }
}
