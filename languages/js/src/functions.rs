//! Runs a job's script, and finds the functions that it defines.

use std::{rc::Rc, slice, sync::Arc};

use bson::{Document, RawBsonRef, RawDocumentBuf};
use rquickjs::{Ctx, Exception, Function, Persistent, Value};
use shardmill_common::{
    Failure, Result,
    datum::Datum,
    job::{Combine, Operator},
};
use shardmill_languages::{Fold, Lookups, TaskEnvironment};

use crate::{
    command::HOLDER,
    compiled::{CompiledCode, Linker, is_as_written, note_builtins},
    decode,
    emit::{self, EmitTarget},
    encode, engine,
    exception::{self, throw_malformed},
    realm,
    script::Script,
    shared_state::SharedState,
    study::Study,
    zone,
};

pub type SavedFunction = Persistent<Function<'static>>;

/// They must be dropped before their context.
pub struct ScriptFunctions {
    pub map: SavedFunction,
    pub reduce: Option<SavedFunction>,
    /// Whether that is a generator.
    pub gives_rows: bool,
    pub finalize: Option<SavedFunction>,
    /// The arrays' own, from before the script could replace it.
    pub reverse: SavedFunction,
    /// What reduce does, if that is proven.
    pub fold: Option<Fold>,
    /// All the fields that map can read, if that is proven.
    pub fields: Option<Vec<String>>,
    pub state: SharedState,
}

/// Those of a script's functions that need no QuickJS. They too must be dropped before their context.
#[derive(Default)]
pub struct CompiledFunctions {
    pub map: Option<CompiledCode>,
    /// With finalize.
    pub reduce: Option<CompiledCode>,
}

impl CompiledFunctions {
    /// Call this after QuickJS has run one of the functions.
    pub fn recheck(&mut self, ctx: &Ctx) {
        for code in [&mut self.map, &mut self.reduce] {
            code.take_if(|code| !code.outlasts_fallback(ctx));
        }
    }
}

impl ScriptFunctions {
    pub fn load(
        ctx: &Ctx,
        script: &Script,
        operator: &Operator,
        environment: &TaskEnvironment,
        emitted: &Rc<EmitTarget>,
    ) -> Result<(Self, CompiledFunctions)> {
        let Script { name, source, .. } = script;
        let failed = |error| {
            let failure = exception::failure(ctx, error, &emitted.limits, name, source);
            failure.during("the script failed to load")
        };
        let stored = &environment.context.stored;

        engine::compile(ctx, name, source)?;
        let reverse = Persistent::save(ctx, ctx.eval::<Function, _>("[].reverse").map_err(failed)?);
        define_globals(ctx, script, operator, stored, emitted).map_err(failed)?;
        engine::evaluate(ctx, name, source).map_err(failed)?;
        emitted.limits.settle(ctx).map_err(failed)?;
        let map = find(ctx, "map")?;
        let reduce = find(ctx, "reduce")?;
        let finalize = find(ctx, "finalize")?;
        let gives_rows = !script.is_strict && tag_of(ctx, "reduce") == "GeneratorFunction";
        // Calling any other with a tag would only make a promise or a generator, and hide any exception.
        let is_plain =
            |role: &str| tag_of(ctx, role).is_empty() || (role == "reduce" && gives_rows);
        if let Some(role) = ["map", "reduce", "finalize"].into_iter().find(|role| !is_plain(role)) {
            return Err(Failure::settings(format!(
                "the script's {role} must be a plain function, with no async or *"
            )));
        }
        // Last, so that a stored function named `reduce` is not taken for the script's.
        let is_free = |name: &str| ctx.globals().contains_key(name).is_ok_and(|has| !has);
        define_fields(ctx, stored, is_free).map_err(failed)?;

        let Some(map) = map else {
            return Err(Failure::settings(format!(
                "{name} must define a function named map, as in: function map() {{ emit(this.key, \
                 1); }}"
            )));
        };
        if finalize.is_some() && reduce.is_none() {
            return Err(Failure::settings(format!(
                "{name} defines finalize but no reduce; add one, or move that work into map"
            )));
        }
        if finalize.is_some() && gives_rows {
            return Err(Failure::settings(format!(
                "{name} has a reduce that yields its results, so it can have no finalize"
            )));
        }
        if let Some(lookups) = &environment.lookups {
            define_lookup(ctx, lookups.clone()).map_err(Failure::internal)?;
        }

        let Study { facts, map: map_program, reduce: reduce_program } =
            Study::of(ctx, script, stored);
        let fold = match (&reduce, &facts.proven_reduce) {
            (Some(reduce), Some((text, fold))) if is_fold_as_written(ctx, reduce, text) => {
                Some(fold.clone())
            }
            _ => None,
        };
        let mut fields = None;
        let mut compiled = CompiledFunctions::default();
        if operator.shortcuts {
            let proven = facts.proven_fields.clone();
            fields =
                proven.filter(|(text, _)| is_as_written(ctx, &map, text)).map(|(_, names)| names);
            let shares_context = operator.combine == Combine::Always;
            let linker = Linker { ctx, environment, zone: script.time_zone(), shares_context };
            let reducers: Vec<_> = reduce.iter().chain(&finalize).cloned().collect();
            compiled.map = map_program.ok().and_then(|it| linker.link(it, slice::from_ref(&map)));
            compiled.reduce = reduce_program.and_then(|it| linker.link(it.ok()?, &reducers));
        }
        let save = |function| Persistent::save(ctx, function);
        let functions = Self {
            map: save(map),
            reduce: reduce.map(save),
            gives_rows,
            finalize: finalize.map(save),
            reverse,
            fold,
            fields,
            state: SharedState::new(facts),
        };
        Ok((functions, compiled))
    }
}

fn define_globals(
    ctx: &Ctx,
    script: &Script,
    operator: &Operator,
    stored: &Document,
    emitted: &Rc<EmitTarget>,
) -> rquickjs::Result<()> {
    if let Some(zone) = script.time_zone() {
        zone::install(ctx, &zone)?;
    }
    ctx.globals().set("emit", emit::function(ctx, emitted)?)?;
    ctx.globals().set("settings", operator.parameters.clone())?;
    // Keeping `RegExp.$1` and its like slows every match, so it is done only for code that asks.
    let all_code = [&script.source, &script.scope.to_string(), &stored.to_string()];
    if all_code.iter().any(|code| code.contains("RegExp.")) {
        realm::helper(ctx, "noteMatches")?.call::<_, ()>(())?;
    }
    note_builtins(ctx)?;
    define_fields(ctx, &script.scope, |_| true)?;
    // On the server, `system.js` is loaded over the scope.
    define_fields(ctx, stored, |name| script.scope.contains_key(name))
}

/// Makes a global of each field that `is_wanted`.
fn define_fields(
    ctx: &Ctx,
    fields: &Document,
    is_wanted: impl Fn(&str) -> bool,
) -> rquickjs::Result<()> {
    let fields = RawDocumentBuf::try_from(fields).map_err(|error| throw_malformed(ctx, error))?;
    for field in fields.iter_elements().flatten() {
        let name = field.key().as_str();
        if is_wanted(name) {
            ctx.globals().set(name, decode::element(ctx, &field)?)?;
        }
    }
    Ok(())
}

fn define_lookup<'js>(ctx: &Ctx<'js>, lookups: Arc<Lookups>) -> rquickjs::Result<()> {
    let lookup = move |ctx: Ctx<'js>, stage: String, id: Value<'js>| {
        let id = encode::encoded(&ctx, &id)?;
        let id = Datum::first(&id).and_then(Datum::value);
        match id.and_then(|id| lookups.get(&stage, id)) {
            Ok(found) => decode::value(&ctx, found.map_or(RawBsonRef::Null, Into::into)),
            Err(failure) => Err(Exception::throw_reference(&ctx, &failure.message)),
        }
    };
    ctx.globals().set("lookup", Function::new(ctx.clone(), lookup)?)
}

/// A `const` is not a property of the global object, so a name is looked up by evaluating it.
fn expression_for(name: &str) -> String {
    format!(
        "(typeof {HOLDER} === 'object' ? {HOLDER}.{name} ?? null : typeof {name} === 'undefined' \
         ? null : {name})"
    )
}

/// The kind of a function that is async or a generator. It is empty for any other.
fn tag_of(ctx: &Ctx, name: &str) -> String {
    ctx.eval(format!("{}?.[Symbol.toStringTag] ?? ''", expression_for(name))).unwrap_or_default()
}

fn find<'js>(ctx: &Ctx<'js>, name: &str) -> Result<Option<Function<'js>>> {
    let value: Value = ctx.eval(expression_for(name)).map_err(Failure::internal)?;
    if value.is_null() {
        return Ok(None);
    }
    let Some(function) = value.as_function() else {
        let found = value.type_name();
        return Err(Failure::settings(format!(
            "the script's {name} must be a function, not {found}"
        )));
    };
    Ok(Some(function.clone()))
}

/// Whether `reduce` is the one whose `text` was analysed, and means what it seemed to.
fn is_fold_as_written<'js>(ctx: &Ctx<'js>, reduce: &Function<'js>, text: &str) -> bool {
    let own_text = || realm::helper(ctx, "textUnlessPatched")?.call::<_, String>((reduce.clone(),));
    own_text().is_ok_and(|own| own == text)
}
