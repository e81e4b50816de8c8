//! The grammar of statements.

use super::{
    parser::Parser,
    tokens::PigToken,
    tree::{
        Generated, Keyed, Kind, Name, Nested, RelationInput, RelationSyntax, RelationalOperator,
        Statement, Term, Using,
    },
};
use crate::{
    fault::{Checked, fault, suggestion},
    value::Value,
};

const MAX_STATEMENTS: usize = 2000;
const OPERATORS: [&str; 13] = [
    "load", "filter", "foreach", "group", "cogroup", "join", "cross", "distinct", "order", "limit",
    "sample", "rank", "union",
];
const UNSUPPORTED: [&str; 20] = [
    "cube",
    "stream",
    "mapreduce",
    "native",
    "assert",
    "illustrate",
    "explain",
    "exec",
    "run",
    "fs",
    "sh",
    "cat",
    "cd",
    "cp",
    "ls",
    "mkdir",
    "mv",
    "rm",
    "copyFromLocal",
    "copyToLocal",
];

impl Parser<'_> {
    pub fn script(&mut self) -> Checked<Vec<Statement>> {
        let mut statements = Vec::new();
        while self.next != PigToken::End {
            if statements.len() == MAX_STATEMENTS {
                return fault(
                    self.at,
                    format!("a script may have at most {MAX_STATEMENTS} statements"),
                );
            }
            if !self.eat(";")? {
                let statement = self.statement()?;
                let needs_no_end = match &statement {
                    Statement::Assign(
                        _,
                        RelationSyntax {
                            operator: RelationalOperator::Foreach { has_braces, .. },
                            ..
                        },
                    ) => *has_braces,
                    Statement::Assign(..)
                    | Statement::Split { .. }
                    | Statement::Store { .. }
                    | Statement::Define(..) => false,
                    _ => true,
                };
                if !needs_no_end && self.next != PigToken::End {
                    self.expect(";")?;
                }
                statements.push(statement);
            }
        }
        Ok(statements)
    }

    fn refuse_unsupported(&self) -> Checked<()> {
        let found = UNSUPPORTED.iter().find(|word| self.is(word));
        found.map_or(Ok(()), |word| {
            fault(self.at, format!("{} is not supported", word.to_uppercase()))
        })
    }

    fn statement(&mut self) -> Checked<Statement> {
        if self.second() == PigToken::Sign("=") {
            let alias = self.name()?;
            self.advance()?;
            return Ok(Statement::Assign(alias, self.relation()?));
        }
        if self.is("rmf") {
            return self.path().map(Statement::Remove);
        }
        if self.is("register") {
            let path = self.path()?;
            let mut script = None;
            if self.eat("using")? {
                script = Some((
                    self.dotted_name()?,
                    self.eat("as")?.then(|| self.name()).transpose()?.map(|it| it.text),
                ));
            }
            return Ok(Statement::Register { path, script });
        }
        self.refuse_unsupported()?;
        Ok(match self.eat_any(&["store", "dump", "describe", "split", "define", "set"])? {
            Some("store") => {
                let input = self.input()?;
                self.expect("into")?;
                Statement::Store { input, place: self.string()?, using: self.using()? }
            }
            Some("dump") => Statement::Dump(self.input()?),
            Some("describe") => Statement::Describe(self.name()?),
            Some("split") => self.split()?,
            Some("define") => Statement::Define(self.name()?, self.function()?),
            Some(_) => {
                let name = self.dotted_name()?;
                let sign = self.eat_any(&["-"])?.unwrap_or_default();
                let value = match self.next.clone() {
                    PigToken::Constant(value) => {
                        self.advance().map(|_| format!("{sign}{value}"))?
                    }
                    _ => self.dotted_name()?.text,
                };
                Statement::Set(name, value)
            }
            None => return self.expected("a statement, such as name = LOAD …"),
        })
    }

    fn split(&mut self) -> Checked<Statement> {
        let input = self.input()?;
        let mut takes_nulls = false;
        self.expect("into")?;
        let branches = self.list(|parser| {
            let alias = parser.name()?;
            if parser.eat("otherwise")? {
                takes_nulls = parser.eat("all")?;
                return Ok((alias, None));
            }
            parser.expect("if")?;
            Ok((alias, Some(parser.expression()?)))
        })?;
        Ok(Statement::Split { input, branches, takes_nulls })
    }

    fn function(&mut self) -> Checked<Using> {
        let name = self.dotted_name()?;
        let arguments =
            if self.eat("(")? { self.list_until(")", Self::string)? } else { Vec::new() };
        Ok(Using { name, arguments: arguments.into_iter().map(|argument| argument.text).collect() })
    }

    fn using(&mut self) -> Checked<Option<Using>> {
        self.eat("using")?.then(|| self.function()).transpose()
    }

    fn input(&mut self) -> Checked<RelationInput> {
        if !self.eat("(")? {
            return self.name().map(RelationInput::Alias);
        }
        let relation = self.nested(Self::relation)?;
        self.expect(")").map(|()| RelationInput::Inline(Box::new(relation)))
    }

    fn relation(&mut self) -> Checked<RelationSyntax> {
        let at = self.at;
        self.refuse_unsupported()?;
        let operator = match self.eat_any(&OPERATORS)? {
            Some("load") => {
                let place = self.string()?;
                let using = self.using()?;
                let schema = self.eat("as")?.then(|| self.fields()).transpose()?;
                RelationalOperator::Load { place, using, schema: schema.map(Into::into) }
            }
            Some("filter") => RelationalOperator::Filter(self.input()?, self.by(Self::expression)?),
            Some("foreach") => self.foreach()?,
            Some("group" | "cogroup") => RelationalOperator::Group(self.list(Self::keyed)?),
            Some("join") => {
                let mut sides = vec![self.keyed()?];
                let kind = self.eat_any(&["left", "right", "full"])?.unwrap_or("inner");
                self.eat("outer")?;
                self.expect(",")?;
                sides.extend(self.list(Self::keyed)?);
                RelationalOperator::Join {
                    sides,
                    kind,
                    is_replicated: self.hint()? == "replicated",
                }
            }
            Some("cross") => {
                let side = |parser: &mut Self| {
                    Ok(Keyed { input: parser.input()?, keys: Vec::new(), is_inner: true })
                };
                RelationalOperator::Join {
                    sides: self.list(side)?,
                    kind: "inner",
                    is_replicated: false,
                }
            }
            Some("distinct") => RelationalOperator::Distinct(self.input()?),
            Some("order") => RelationalOperator::Order(self.input()?, self.by(Self::directed)?),
            Some("rank") => RelationalOperator::Rank {
                input: self.input()?,
                keys: if self.eat("by")? { self.directed()? } else { Vec::new() },
                is_dense: self.eat("dense")?,
            },
            Some("limit") => RelationalOperator::Limit(self.input()?, self.expression()?),
            Some("sample") => RelationalOperator::Sample(self.input()?, self.expression()?),
            Some(_) => RelationalOperator::Union {
                by_name: self.eat("onschema")?,
                inputs: self.list(Self::input)?,
            },
            None => match self.name()? {
                alias if self.is(";") || self.next == PigToken::End => {
                    RelationalOperator::Alias(alias)
                }
                Name { at, text } => {
                    return fault(
                        at,
                        format!(
                            "{text} is not supported{}",
                            suggestion(&text, OPERATORS.into_iter())
                        ),
                    );
                }
            },
        };
        self.hint()?;
        if self.is("partition") {
            return fault(self.at, "PARTITION BY is not supported");
        }
        let parallel = match self.eat("parallel")?.then(|| self.advance()).transpose()? {
            Some(PigToken::Constant(Value::Int(count @ 1..))) => Some(count as u64),
            Some(_) => return fault(at, "PARALLEL takes a number of reducers"),
            None => None,
        };
        Ok(RelationSyntax { at, operator, parallel })
    }

    /// `USING 'skewed'` and the like, which change no result.
    fn hint(&mut self) -> Checked<String> {
        Ok(self
            .eat("using")?
            .then(|| self.string())
            .transpose()?
            .map(|hint| hint.text.to_lowercase())
            .unwrap_or_default())
    }

    fn by<T>(&mut self, parse: impl FnOnce(&mut Self) -> Checked<T>) -> Checked<T> {
        self.expect("by").and_then(|()| parse(self))
    }

    fn fields(&mut self) -> Checked<Vec<crate::types::Field>> {
        if self.eat("(")? { self.list_until(")", Self::field) } else { Ok(vec![self.field()?]) }
    }

    fn keyed(&mut self) -> Checked<Keyed> {
        let input = self.input()?;
        let mut keys = Vec::new();
        if !self.eat("all")? {
            keys = match self.by(Self::columns)? {
                Term { kind: Kind::Call(name), operands, .. } if name == "TOTUPLE" => operands,
                key => vec![key],
            };
        }
        Ok(Keyed { input, keys, is_inner: self.eat_any(&["inner", "outer"])? == Some("inner") })
    }

    fn directed(&mut self) -> Checked<Vec<(Term, bool)>> {
        self.list(|parser| {
            Ok((parser.columns()?, parser.eat_any(&["asc", "desc"])? == Some("desc")))
        })
    }

    fn foreach(&mut self) -> Checked<RelationalOperator> {
        let input = self.input()?;
        let has_braces = self.eat("{")?;
        let mut block = Vec::new();
        while has_braces && self.second() == PigToken::Sign("=") {
            let alias = self.name()?;
            self.advance()?;
            block.push((alias, self.in_a_block()?));
            self.expect(";")?;
        }
        let items = self.generate()?;
        if has_braces {
            self.eat(";")?;
            self.expect("}")?;
        }
        Ok(RelationalOperator::Foreach { input, has_braces, block, items })
    }

    fn in_a_block(&mut self) -> Checked<Nested> {
        if self.is("cross") {
            return fault(self.at, "CROSS is not supported inside FOREACH; FLATTEN both bags");
        }
        Ok(match self.eat_any(&["filter", "distinct", "order", "limit", "foreach"])? {
            Some("filter") => Nested::Filter(self.expression()?, self.by(Self::expression)?),
            Some("distinct") => Nested::Distinct(self.expression()?),
            Some("order") => Nested::Order(self.expression()?, self.by(Self::directed)?),
            Some("limit") => Nested::Limit(self.expression()?, self.expression()?),
            Some(_) => Nested::Foreach(self.expression()?, self.generate()?),
            None => Nested::Value(self.expression()?),
        })
    }

    fn generate(&mut self) -> Checked<Vec<Generated>> {
        self.expect("generate")?;
        self.list(|parser| {
            let is_flattened = parser.second() == PigToken::Sign("(") && parser.eat("flatten")?;
            let term = if is_flattened { parser.expression()? } else { parser.columns()? };
            Ok(Generated {
                term,
                is_flattened,
                fields: parser.eat("as")?.then(|| parser.fields()).transpose()?,
            })
        })
    }
}
