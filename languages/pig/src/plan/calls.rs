//! Finds the function that a call names, and checks its arguments.

use super::{
    logical::simple_name,
    terms::{Names, Typed},
};
use crate::{
    expression::{Expression, Operation},
    fault::{Checked, at, fault, suggestion},
    functions::{self, Aggregate, Function, Gives, IN_JAVA, PIG_PACKAGE},
    syntax,
    types::{Field, Type},
    value::Value,
};

impl Names<'_> {
    pub fn call(&self, name: &str, arguments: Vec<Typed>, place: usize) -> Checked<Typed> {
        let (name, constructor) = match self.script.definitions.get(name) {
            Some(defined) => (&*defined.name.text, &defined.arguments[..]),
            None => (name, &[][..]),
        };
        // A jar may bundle Pig itself, whose functions are built in.
        let has_libraries = !self.script.java.is_empty();
        // mongo-hadoop's make values that only its storers know, so ours are used.
        let is_ours = name.starts_with(PIG_PACKAGE) || name.starts_with("com.mongodb.hadoop.pig.");
        if has_libraries
            && !is_ours
            && let Some(called) = self.call_java(name, constructor, &arguments, place)?
        {
            return Ok(called);
        }
        let simple = simple_name(name).unwrap_or(name);
        let is_defined =
            |library: &super::library::Library| matches!(library.find(name), Ok(Some(_)));
        if is_only_pigs(name) && !self.script.libraries.iter().any(is_defined) {
            let class = format!("{PIG_PACKAGE}{simple}");
            let lacks_java =
                || at(place)(format!("{name} needs Java, and workers with --allow-exec"));
            return self.call_java(&class, constructor, &arguments, place)?.ok_or_else(lacks_java);
        }
        if !constructor.is_empty() {
            return fault(
                place,
                format!("{name} is defined with arguments, and no registered jar has it"),
            );
        }
        for (library, registered) in self.script.libraries.iter().enumerate() {
            if let Some((name, result)) = registered.find(name).map_err(at(place))? {
                let kinds = arguments.iter().map(|argument| argument.kind().clone()).collect();
                let script =
                    Operation::Udf { library, name, arguments: kinds, result: result.kind.clone() };
                return Ok(Typed {
                    field: result,
                    ..Typed::apply(script, arguments, Type::Null).map_err(at(place))?
                });
            }
        }
        let is = |wanted: &str| simple.eq_ignore_ascii_case(wanted);
        let is_of_a_bag = matches!(&arguments[..], [only] if matches!(only.kind(), Type::Bag(_)));
        if let Some((name, kind)) = Aggregate::NAMES.into_iter().find(|(name, _)| is(name)) {
            let wrong = |found: &Type| {
                fault(
                    place,
                    format!(
                        "{name} takes a bag, such as GROUP makes, of values that it can use; \
                         found {found}"
                    ),
                )
            };
            let Ok([bag]) = <[_; 1]>::try_from(arguments) else {
                return fault(place, format!("{name} takes one bag"));
            };
            let bag = if bag.kind().is_unknown() { bag.cast(&Type::Bag(None)) } else { bag };
            let Type::Bag(schema) = bag.kind() else { return wrong(bag.kind()) };
            let first =
                schema.as_deref().and_then(<[_]>::first).map_or(&Type::Bytes, |field| &field.kind);
            let is_ambiguous = !name.starts_with("COUNT")
                && schema.as_ref().is_some_and(|fields| fields.len() > 1);
            let Some((aggregate, result)) = Aggregate::new(kind, first).filter(|_| !is_ambiguous)
            else {
                return wrong(bag.kind());
            };
            return Typed::apply(Operation::Aggregate(aggregate), vec![bag], result)
                .map_err(at(place));
        }
        // As counts, these need not keep a group's rows.
        if is_of_a_bag && (is("SIZE") || is("IsEmpty")) {
            let size = Typed::apply(Operation::Aggregate(Aggregate::SIZE), arguments, Type::Long)
                .map_err(at(place))?;
            if is("SIZE") {
                return Ok(size);
            }
            let operands = vec![size, Typed::constant(Value::Long(0))];
            return Typed::apply(Operation::Compare([false, true, false]), operands, Type::Boolean)
                .map_err(at(place));
        }
        if is("CurrentTime") && arguments.is_empty() {
            return Ok(Typed::constant(Value::utc(self.script.now)));
        }
        match functions::find(simple) {
            Some(function) => built_in(function, arguments, place),
            None => {
                let known =
                    functions::all().map(|it| it.name).chain(Aggregate::NAMES.map(|it| it.0));
                let advice = Some(suggestion(simple, known)).filter(|advice| !advice.is_empty());
                let advice = advice.unwrap_or("; REGISTER the jar or the file that has it".into());
                fault(place, format!("the function {name} is not supported{advice}"))
            }
        }
    }
}

/// Whether it is a function that Pig has and Shardmill lacks.
fn is_only_pigs(name: &str) -> bool {
    let Some(simple) = name.strip_prefix(PIG_PACKAGE) else { return IN_JAVA.contains(&name) };
    let is_ours = functions::find(simple).is_some()
        || Aggregate::NAMES.iter().any(|(own, _)| own.eq_ignore_ascii_case(simple))
        || simple == "CurrentTime";
    !is_ours
}

fn built_in(function: &'static Function, arguments: Vec<Typed>, place: usize) -> Checked<Typed> {
    let name = function.name;
    let repeats = function.parameters.ends_with('*');
    let letters: Vec<_> = function.parameters.chars().filter(char::is_ascii_alphabetic).collect();
    let least = function.parameters.find('|').unwrap_or(letters.len());
    if arguments.len() < least || (arguments.len() > letters.len() && !repeats) {
        let most = if repeats {
            " or more".into()
        } else if least < letters.len() {
            format!(" to {}", letters.len())
        } else {
            String::new()
        };
        return fault(
            place,
            format!("{name} takes {least}{most} arguments, not {}", arguments.len()),
        );
    }
    let check = |(position, argument): (usize, Typed)| {
        let letter = letters[position.min(letters.len() - 1)];
        if let Expression::Constant(Value::Text(text)) = &argument.expression {
            functions::check_text(letter, text).map_err(at(place))?;
        }
        let wanted = match letter {
            'n' if argument.kind().is_number() => return Ok(argument),
            // Pig's own `SIZE` and `INDEXOF` would otherwise need a cast between them.
            'i' if *argument.kind() == Type::Long => return Ok(argument.cast(&Type::Int)),
            's' | 'r' | 'f' | 'p' | 'z' => Type::Text,
            'i' => Type::Int,
            'l' => Type::Long,
            'd' | 'n' => Type::Double,
            't' => Type::Date,
            'b' => Type::Bag(None),
            'm' => Type::Map(Type::Bytes.into()),
            _ => return Ok(argument),
        };
        argument
            .expect(&wanted, place)
            .map_err(|it| at(place)(format!("argument {} of {name}: {}", position + 1, it.message)))
    };
    let arguments = arguments.into_iter().enumerate().map(check).collect::<Checked<Vec<_>>>()?;
    let kind = match function.result {
        Gives::Always(text) => syntax::parse_type(text)?,
        Gives::ByArguments(kind) => {
            kind(&arguments.iter().map(|it| it.field.clone()).collect::<Vec<Field>>())
        }
    };
    Typed::apply(Operation::Call(function), arguments, kind).map_err(at(place))
}
