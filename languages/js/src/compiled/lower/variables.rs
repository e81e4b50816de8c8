//! Gives variables their slots, and proves that each is set before it is read.
//!
//! A `var` starts each call as undefined. Any other variable would hold what an earlier call left,
//! so it must be set on every path to a read. If it belongs to an outer function or is global, that
//! becomes a need of the function, which each use of the function must meet in turn. What map or
//! reduce itself needs is a constant, unless the script also changes it: then it keeps state.

use std::collections::BTreeMap;

use oxc_ast::ast::{BindingIdentifier, IdentifierReference};
use oxc_semantic::{ScopeId, SymbolId};
use oxc_span::Span;

use super::{Lowered, Lowering, OpenFunction, assigned::Assigned, refuse};
use crate::{
    analysis::{AnyFunction, Variable},
    compiled::program::{FunctionId, Slot},
};

impl<'a> Lowering<'_, '_, 'a> {
    /// Lowers code that may not run. Returns also what has been set if it does.
    pub(super) fn branch<T>(
        &mut self,
        lower: impl FnOnce(&mut Self) -> Lowered<T>,
    ) -> Lowered<(T, Assigned<'a>)> {
        let before = self.current.assigned.clone();
        let lowered = lower(self)?;
        Ok((lowered, std::mem::replace(&mut self.current.assigned, before)))
    }

    pub(super) fn perhaps<T>(&mut self, lower: impl FnOnce(&mut Self) -> Lowered<T>) -> Lowered<T> {
        Ok(self.branch(lower)?.0)
    }

    pub(super) fn read(&mut self, name: &IdentifierReference<'a>) -> Lowered<Slot> {
        let variable = self.tree.referred_to(name);
        if self.function_named(variable).is_some() {
            return refuse(format!("the function {} as a value", name.name), name.span);
        }
        self.require(variable, name.span)?;
        self.slot(variable, name.span)
    }

    /// For an assignment whose value has been lowered.
    pub(super) fn write(&mut self, name: &IdentifierReference<'a>) -> Lowered<Slot> {
        let variable = self.tree.referred_to(name);
        if self.tree.is_constant(name) || self.function_named(variable).is_some() {
            return refuse(format!("an assignment to {}", name.name), name.span);
        }
        match variable {
            Variable::Global(_) if self.is_strict() && !self.tree.is_declared(name) => {
                return refuse(format!("the undeclared variable {}", name.name), name.span);
            }
            Variable::Global(global) => {
                self.assigned_globals.insert(global);
                self.current.assigned.variables.insert(variable);
            }
            Variable::Inner(_) => self.require(variable, name.span)?,
        }
        self.slot(variable, name.span)
    }

    /// For a declaration whose value has been lowered.
    pub(super) fn initialize(&mut self, name: &BindingIdentifier<'a>) -> Lowered<Slot> {
        let variable = self.tree.declared_by(name);
        self.current.assigned.variables.insert(variable);
        self.slot(variable, name.span)
    }

    /// Says that `name` holds `function` from here on or, if it `is_hoisted`, throughout.
    pub(super) fn declare_helper(
        &mut self,
        name: &BindingIdentifier<'a>,
        function: AnyFunction<'a>,
        is_hoisted: bool,
    ) -> Lowered<()> {
        let variable = self.tree.declared_by(name);
        if !self.tree.is_set_once(name.symbol_id()) || self.slots.contains_key(&variable) {
            return refuse(format!("the function {} as a value", name.name), name.span);
        }
        self.helpers.insert(variable, function);
        if !is_hoisted {
            self.current.assigned.variables.insert(variable);
        }
        Ok(())
    }

    pub(super) fn function_named(&self, variable: Variable<'a>) -> Option<AnyFunction<'a>> {
        match variable {
            Variable::Global(_) => self.definitions.of(variable).last().copied(),
            Variable::Inner(_) => self.helpers.get(&variable).copied(),
        }
    }

    /// Checks, at a use of a function, that what it reads has been set.
    pub(super) fn meet_needs(&mut self, id: FunctionId) -> Lowered<()> {
        self.needs[id].clone().into_iter().try_for_each(|(variable, at)| self.require(variable, at))
    }

    pub(super) fn require(&mut self, variable: Variable<'a>, span: Span) -> Lowered<()> {
        let assigned = &self.current.assigned;
        if assigned.is_unreachable || assigned.variables.contains(&variable) {
            return Ok(());
        }
        if let Variable::Inner(symbol) = variable {
            if self.is_always_set(symbol) {
                return Ok(());
            }
            if self.tree.function_scope_of(symbol) == self.current.scope {
                let name = self.tree.name_of(variable);
                return refuse(format!("a use of {name} that may come before it is set"), span);
            }
        }
        self.needs[self.current.id].entry(variable).or_insert(span);
        Ok(())
    }

    fn is_always_set(&self, symbol: SymbolId) -> bool {
        let flags = self.tree.scoping.symbol_flags(symbol);
        let is_helper = self.helpers.contains_key(&Variable::Inner(symbol));
        flags.is_function() || (flags.is_function_scoped_declaration() && !is_helper)
    }

    fn is_strict(&self) -> bool {
        self.current.scope.is_some_and(|it| self.tree.scoping.scope_flags(it).is_strict_mode())
    }

    fn slot(&mut self, variable: Variable<'a>, span: Span) -> Lowered<Slot> {
        if let Some(&slot) = self.slots.get(&variable) {
            return Ok(slot);
        }
        if self.tree.name_of(variable) == "arguments" {
            return refuse("arguments", span);
        }
        let slot = self.new_slot();
        self.slots.insert(variable, slot);
        if let Variable::Inner(symbol) = variable {
            let is_hoisted = self.is_always_set(symbol);
            let Some(owner) = self.open_function(self.tree.function_scope_of(symbol)) else {
                return refuse("a variable of a block at the top of the script", span);
            };
            owner.own_slots.push(slot);
            owner.function.hoisted.extend(is_hoisted.then_some(slot));
        }
        Ok(slot)
    }

    /// A slot of the current function that no variable has.
    pub(super) fn temporary(&mut self) -> Slot {
        let slot = self.new_slot();
        self.current.own_slots.push(slot);
        slot
    }

    pub(super) fn this_slot(&mut self, span: Span) -> Lowered<Slot> {
        let scope = self.current.scope.and_then(|scope| self.tree.scope_of_this(scope));
        let next_slot = self.program.slot_count;
        let Some(owner) = self.open_function(scope) else {
            return refuse("the global this", span);
        };
        if let Some(slot) = owner.function.this {
            return Ok(slot);
        }
        owner.function.this = Some(next_slot);
        owner.own_slots.push(next_slot);
        Ok(self.new_slot())
    }

    fn new_slot(&mut self) -> Slot {
        self.program.slot_count += 1;
        self.program.slot_count - 1
    }

    fn open_function(&mut self, scope: Option<ScopeId>) -> Option<&mut OpenFunction<'a>> {
        let mut open = self.open.iter_mut().chain([&mut self.current]);
        open.find(|function| scope.is_some() && function.scope == scope)
    }

    /// Sorts the globals into constants and scratch, given those that a call may read first.
    pub(super) fn settle_globals(
        &mut self,
        read_first: BTreeMap<Variable<'a>, Span>,
    ) -> Lowered<()> {
        for (variable, span) in read_first {
            let name = self.tree.name_of(variable);
            let changed_at = self.changed_globals.get(name).copied();
            if self.assigned_globals.contains(name) || changed_at.is_some() {
                let state =
                    format!("the variable {name}, which it keeps from one call to the next");
                return refuse(state, changed_at.unwrap_or(span));
            }
            if !self.provided.contains(name) && !self.tree.defines(name) {
                return refuse(name, span);
            }
            let slot = self.slot(variable, span)?;
            self.program.constants.push((name.into(), slot));
        }
        if let (Some(name), true) = (self.assigned_globals.first(), self.program.reaches_globals) {
            let construct =
                format!("the global variable {name}, which a `this` outside map may see");
            return refuse(construct, Span::default());
        }
        self.program.scratch = self.assigned_globals.iter().map(|&name| name.into()).collect();
        Ok(())
    }
}
