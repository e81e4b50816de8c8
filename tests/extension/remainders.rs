//! A language that Shardmill has never heard of. Its whole program is a divisor.
//!
//! Map groups each `n` by its remainder. Reduce writes as many results as that remainder, each with
//! the size of the group, so it shows that a key may give none, one or several.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use bson::{doc, rawdoc};
use shardmill_common::{
    Failure, Result, Spec,
    datum::{self, Datum},
    job::{Code, CodeRole, Operator, ParsedCode},
    record::Record,
    settings::{Key, Settings, values},
};
use shardmill_languages::{
    CodeInfo, Language, MapContext, Pairs, ReduceContext, Runtime, TaskEnvironment,
};

pub const DIVISOR: Key = Key {
    name: "remainders.divisor",
    old_names: &[],
    kind: "count",
    default: None,
    help: "What to divide by.",
};

#[derive(Clone, Default)]
pub struct Remainders {
    /// How many threads are inside map.
    pub mapping: Arc<AtomicUsize>,
}

impl Language for Remainders {
    fn name(&self) -> &'static str {
        "remainders"
    }

    fn keys(&self) -> &'static [Key] {
        &[DIVISOR]
    }

    fn parse(&self, settings: &Settings, _: CodeRole) -> Result<Option<ParsedCode>> {
        let Some(divisor) = settings.optional(&DIVISOR, |text| values::count_in(text, 1, 9))?
        else {
            return Ok(None);
        };
        let identity = doc! {"divisor": divisor as i32};
        let code =
            Code { language: self.name().into(), spec: Spec::new(&identity)?, ..Code::default() };
        Ok(Some(ParsedCode { code, identity, ..ParsedCode::default() }))
    }

    fn load(&self, code: &Code, _: &Operator, _: TaskEnvironment) -> Result<Box<dyn Runtime>> {
        let divisor = code.spec.decode::<bson::Document>()?.get_i32("divisor")?;
        Ok(Box::new(Divider { divisor, mapping: self.mapping.clone() }))
    }
}

struct Divider {
    divisor: i32,
    mapping: Arc<AtomicUsize>,
}

impl Runtime for Divider {
    fn describe(&self) -> CodeInfo {
        CodeInfo { has_reduce: true, ..CodeInfo::default() }
    }

    fn map(&mut self, task: &mut dyn MapContext) -> Result<()> {
        self.mapping.fetch_add(1, SeqCst);
        while let Some(batch) = task.next_batch()? {
            let mut pairs = Pairs::default();
            for document in batch.documents()? {
                task.count_documents(1)?;
                let n = document?.get_i32("n")?;
                pairs.push(|out| {
                    datum::write((n % self.divisor).into(), out);
                    datum::write(n.into(), out);
                    Ok::<_, Failure>(())
                })?;
            }
            task.write_pairs(&pairs, None)?;
            // It is slower than its source, so batches wait for it.
            std::thread::sleep(Duration::from_millis(10));
        }
        self.mapping.fetch_sub(1, SeqCst);
        Ok(())
    }

    fn reduce(&mut self, task: &mut dyn ReduceContext) -> Result<()> {
        let mut key = Vec::new();
        while task.next_key(&mut key)? {
            let remainder = Datum::first(&key)?.value()?.as_i32().unwrap();
            let mut size = 0;
            while let Some(values) = task.next_values(0)? {
                size += Datum::all(values).count() as i32;
            }
            for copy in 0..remainder {
                let result = rawdoc! {"_id": format!("{remainder}/{copy}"), "value": size};
                task.write(Record::Document(&result), None)?;
            }
        }
        Ok(())
    }
}
