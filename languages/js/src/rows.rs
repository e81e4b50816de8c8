//! Calls a reduce that is a generator: it pulls a key's values, and yields documents.

use std::{cell::Cell, mem, ptr::NonNull, rc::Rc};

use rquickjs::{Array, Ctx, Exception, Function, Value};
use shardmill_common::{Failure, Result, datum::Datum};
use shardmill_languages::{RowTask, ValueStream};

use crate::{decode, encode, limits::Limits, realm};

/// Lets a function that QuickJS keeps read from a task that is only borrowed.
#[derive(Default)]
struct LentValues {
    /// Set only during [`Self::lend`].
    stream: Cell<Option<NonNull<dyn ValueStream>>>,
    /// It overrides whatever the script makes of the exception that stands for it.
    failure: Cell<Option<Failure>>,
}

impl LentValues {
    fn lend<T>(&self, stream: &mut dyn ValueStream, call: impl FnOnce() -> T) -> Result<T> {
        // SAFETY: only the lifetime changes, and the pointer is taken back before that ends.
        let stream = unsafe {
            mem::transmute::<NonNull<dyn ValueStream + '_>, NonNull<dyn ValueStream>>(stream.into())
        };
        self.stream.set(Some(stream));
        let outcome = call();
        self.stream.set(None);
        self.failure.take().map_or(Ok(outcome), Err)
    }

    fn next_chunk<'js>(&self, ctx: &Ctx<'js>) -> rquickjs::Result<Option<Array<'js>>> {
        let unreadable = || Exception::throw_internal(ctx, "the values cannot be read");
        let mut stream = self.stream.take().ok_or_else(unreadable)?;
        // SAFETY: `lend` is running, and nothing else has the pointer while it is out of its cell.
        let chunk = unsafe { stream.as_mut() }.next_chunk().map_err(|failure| {
            self.failure.set(Some(failure));
            unreadable()
        })?;
        let values = chunk.map(|chunk| {
            let array = Array::new(ctx.clone())?;
            decode::append_all(ctx, &array, 0, chunk).map(|_| array)
        });
        self.stream.set(Some(stream));
        values.transpose()
    }
}

/// `explain` puts an exception into words, given the key on which it came.
pub fn reduce<'js>(
    ctx: &Ctx<'js>,
    generator: &Function<'js>,
    mut task: RowTask,
    limits: &Limits,
    explain: impl Fn(rquickjs::Error, Datum) -> Failure,
) -> Result<()> {
    let values = Rc::new(LentValues::default());
    let lent = values.clone();
    let next_chunk = Function::new(ctx.clone(), move |ctx: Ctx<'js>| lent.next_chunk(&ctx));
    let next_chunk = next_chunk.map_err(Failure::internal)?;
    let start = realm::helper(ctx, "startRows").map_err(Failure::internal)?;

    while let Some(key) = task.next_key()? {
        let key = Datum::first(&key)?;
        let failed = |error| explain(error, key);
        // Its parameters may take values apart already.
        let begin =
            || start.call((generator.clone(), decode::datum(ctx, key)?, next_chunk.clone()));
        let step: Function = values.lend(&mut task, begin)?.map_err(failed)?;
        let next_row = || -> rquickjs::Result<_> {
            let yielded: Option<Array> = step.call(())?;
            limits.settle(ctx)?;
            yielded.map(|only| encode::encoded(ctx, &only.get::<Value>(0)?)).transpose()
        };
        while let Some(row) = values.lend(&mut task, next_row)?.map_err(failed)? {
            task.write(Datum::first(&row)?.value()?)?;
        }
    }
    Ok(())
}
