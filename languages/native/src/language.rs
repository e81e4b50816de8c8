//! Rust among the languages.

use bson::doc;
use serde::{Deserialize, Serialize};
use shardmill_common::{
    Failure, Result, Spec,
    capability::{Capabilities, Requirement},
    job::{Code, CodeRole, KEYED_MAPPER, Operator, ParsedCode, Shape, hadoop},
    settings::{Key, Settings, keys},
};
use shardmill_languages::{Language, Runtime, TaskEnvironment};

use crate::{
    builtin::{TREASURY_SUMMARY, TREASURY_UPDATE},
    classes,
    functions::NativeFunctions,
    runtime::NativeRuntime,
};

const NAME: &str = "native";
/// The capabilities whose values are the names of a worker's functions.
pub const MAPPER_CAPABILITY: &str = "mapper";
pub const REDUCER_CAPABILITY: &str = "reducer";

#[derive(Serialize, Deserialize)]
struct FunctionNames {
    mapper: String,
    reducer: Option<String>,
}

impl FunctionNames {
    fn parse(settings: &Settings, role: CodeRole) -> Result<Option<Self>> {
        role.refuse_settings(settings, &[keys::MAPPER], &[keys::REDUCER])?;
        let function = |key| settings.optional(key, |name| classes::function(name, settings));
        let mapper = function(&keys::MAPPER)?;
        let reducer = function(&keys::REDUCER)?;
        // It is not used, but a class that cannot run here is refused all the same.
        function(&keys::COMBINER)?;
        let mapper = match (mapper, &reducer) {
            (Some(mapper), _) => mapper,
            (None, None) => return Ok(None),
            // It is never called. Stored fingerprints name it.
            (None, Some(_)) if role == CodeRole::ReduceOnly => KEYED_MAPPER.into(),
            (None, Some(_)) => {
                let problem = "mongo.job.reducer is set, so mongo.job.mapper must be too";
                return Err(Failure::settings(problem));
            }
        };
        Ok(Some(Self { mapper, reducer }))
    }
}

impl Language for NativeFunctions {
    fn name(&self) -> &'static str {
        NAME
    }

    fn keys(&self) -> &'static [Key] {
        &[keys::MAPPER, keys::REDUCER]
    }

    fn parse(&self, settings: &Settings, role: CodeRole) -> Result<Option<ParsedCode>> {
        let Some(names) = FunctionNames::parse(settings, role)? else { return Ok(None) };
        let reducer = names.reducer.as_deref();
        let code = Code {
            language: NAME.into(),
            spec: Spec::new(&names)?,
            label: reducer.unwrap_or(&names.mapper).into(),
            has_reduce: Some(reducer.is_some()),
            inherits_from_input: false,
            assumes_utc: false,
        };
        let mut requirements = vec![requirement(MAPPER_CAPABILITY, &names.mapper)];
        requirements.extend(reducer.map(|name| requirement(REDUCER_CAPABILITY, name)));
        Ok(Some(ParsedCode {
            code,
            identity: doc! {"mapper": &names.mapper, "reducer": reducer},
            requirements,
            warnings: stand_ins(settings, &names),
            default_shape: (reducer == Some(TREASURY_SUMMARY)).then_some(Shape::Fields),
            reduce_makes_updates: Some(reducer == Some(TREASURY_UPDATE)),
            ..ParsedCode::default()
        }))
    }

    fn describe_conflict(&self, _other: &str) -> String {
        "a script and a native mongo.job.mapper or reducer".into()
    }

    fn add_capabilities(&self, capabilities: &mut Capabilities) {
        capabilities.add(MAPPER_CAPABILITY, self.mappers.keys().cloned());
        capabilities.add(REDUCER_CAPABILITY, self.reducers.keys().cloned());
    }

    fn load(
        &self,
        code: &Code,
        operator: &Operator,
        environment: TaskEnvironment,
    ) -> Result<Box<dyn Runtime>> {
        let names: FunctionNames = code.spec.decode()?;
        let unknown = |name: &str| {
            Failure::internal(format!("this worker was given a job for {name:?}, which it lacks"))
        };
        let mapper = self.mappers.get(&names.mapper).ok_or_else(|| unknown(&names.mapper))?;
        let mut reducer = None;
        if let Some(name) = &names.reducer {
            reducer = Some(self.reducers.get(name).ok_or_else(|| unknown(name))?.clone());
        }
        Ok(Box::new(NativeRuntime::new(mapper.clone(), reducer, operator, environment)))
    }
}

fn stand_ins(settings: &Settings, names: &FunctionNames) -> Vec<String> {
    let mut warnings = Vec::new();
    for (key, function) in
        [(keys::MAPPER, Some(&names.mapper)), (keys::REDUCER, names.reducer.as_ref())]
    {
        if let (Some(class), Some(function)) = (settings.given(&key).map(str::trim), function)
            && hadoop::is_class(class)
        {
            warnings.push(hadoop::stand_in(class, function));
        }
    }
    warnings
}

fn requirement(capability: &str, name: &str) -> Requirement {
    Requirement::new(capability, format!("the native {capability} {name:?}")).with_value(name)
}
