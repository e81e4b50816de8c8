//! A job's JavaScript, rewritten so that both engines can run it without writing anything.

use bson::{Document, doc};
use shardmill_common::{
    Result, json,
    settings::{Settings, keys},
};
use shardmill_js::Script;

/// The `map`, `reduce`, `finalize` and `scope` of a `mapReduce` command that runs `script`.
pub fn for_the_server(script: &Script, parameters: Document) -> Document {
    // The server takes three functions. Each brings the whole script, and the first to run loads
    // it.
    let functions = functions_of(&script.source);
    let function = |body: &str| {
        format!("function (key, it) {{ shardmillLoaded = shardmillLoaded || {functions}; {body} }}")
    };
    let map = function("(0, shardmillLoaded.map).call(this);");
    let reduce = function(
        "if (!shardmillLoaded.reduce) throw 'mapReduce needs a reduce'; return (0, \
         shardmillLoaded.reduce)(key, it);",
    );
    let finalize =
        function("return shardmillLoaded.finalize ? (0, shardmillLoaded.finalize)(key, it) : it;");
    let mut scope = doc! {"shardmillLoaded": null, "settings": parameters};
    scope.extend(script.scope.clone());
    doc! {"map": map, "reduce": reduce, "finalize": finalize, "scope": scope}
}

/// Has finalize do in memory what `out: {reduce}` does with the target.
///
/// Each of `stored` is a `key` and the target's `value` for it.
pub fn fold_in(settings: &mut Settings, script: &Script, stored: Vec<Document>) -> Result<()> {
    let source = format!(
        "var $job = (function ({{map, reduce, finalize}}) {{
           const stored = {{}}, finish = finalize || ((key, value) => value);
           shardmillStored.forEach((it) => stored[tojson(it.key)] = it);
           return {{map, reduce, finalize(key, value) {{
             const old = stored[tojson(key)], fresh = finish(key, value);
             return old ? finish(key, reduce(key, [old.value, fresh])) : fresh;
           }}}};
         }})({});",
        functions_of(&script.source)
    );
    let mut scope = script.scope.clone();
    scope.insert("shardmillStored", stored);
    settings.set(keys::SCRIPT.name, source)?;
    settings.set(keys::SCOPE.name, json::exact(scope))
}

/// An expression for an object with the functions of a script.
fn functions_of(source: &str) -> String {
    let field = |name| format!("{name}: typeof {name} === 'function' ? {name} : undefined");
    let all = ["map", "reduce", "finalize"].map(field).join(", ");
    format!("(function () {{ {source}\n; return typeof $job === 'object' ? $job : {{{all}}}; }})()")
}
