//! Sorts the processes of agents, jobs and launches into rows, and each row under the one that it runs for.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::PathBuf;

use itertools::{Itertools, chain};

use super::{Role, Row, roots};
use crate::act::Size;
use crate::launch::{Evidence, Kind, Label};
use crate::machine::{Pid, Stat, patience};
use crate::sources::agents::agent_that_is;
use crate::sources::{Context, kept};
use crate::sweep::description::{ports_of, processes_of, program_of, project_of};
use crate::sweep::{Case, Description, Meter, OwnerState, Ownership, Sweep};
use crate::{engines, tools};

#[derive(Default)]
pub struct Tree {
    nodes: Vec<Node>,
    node_of: HashMap<Pid, usize>,
}

struct Node {
    parent: Option<usize>,
    role: Role,
    processes: Vec<Stat>,
    case: Option<usize>,
    /// For a heading.
    owner: Ownership,
}

/// The processes at which a row begins.
struct Tops<'a> {
    sweep: &'a Sweep,
    roles: HashMap<Pid, Role>,
    cases: HashMap<Pid, usize>,
}

impl Tree {
    pub fn of(sweep: &Sweep) -> Self {
        let view = &sweep.context.view;
        let mut tops = Tops { sweep, roles: roots::of(sweep), cases: HashMap::new() };
        let members: Vec<Vec<Stat>> = sweep.cases.iter().map(|case| processes_of(view, case)).collect();
        for (index, members) in members.iter().enumerate() {
            let first = members.first().into_iter().flat_map(|it| chain([it.clone()], view.ancestors(it)));
            let top = first.take_while(|it| members.iter().any(|member| member.pid == it.pid)).last();
            top.into_iter().for_each(|top| _ = tops.cases.entry(top.pid).or_insert(index));
        }
        let mut tree = Self::default();
        let all = chain(tops.roles.keys(), tops.cases.keys()).sorted().dedup().filter_map(|pid| view.seen(*pid));
        for top in all.filter(|top| !view.ancestors(top).any(|above| tops.has(above.pid))) {
            tree.grow(&tops, top, None);
        }
        let placed: HashMap<usize, usize> =
            tree.nodes.iter().enumerate().filter_map(|(at, it)| Some((it.case?, at))).collect();
        let mut headings: HashMap<Ownership, usize> = HashMap::new();
        for (index, (case, members)) in sweep.cases.iter().zip(members).enumerate() {
            let node = placed.get(&index).copied().unwrap_or_else(|| tree.add(None, Role::Launch, Some(index)));
            for member in members.into_iter().filter(|it| it.pid != view.host.reaper) {
                match is_one_row(case) {
                    true => tree.give(node, member),
                    false => tree.grow(&tops, member, Some(node)),
                }
            }
            tree.put_under_its_owner(node, case, &mut headings);
        }
        tree
    }

    pub fn processes(&self) -> impl Iterator<Item = &Stat> + Clone {
        self.nodes.iter().flat_map(|node| &node.processes)
    }

    /// That node, and those above it.
    fn upwards(&self, node: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(node, |it| self.nodes[*it].parent)
    }

    fn first_that_is_no_process(&self, from: Option<usize>) -> Option<&Node> {
        self.upwards(from).map(|it| &self.nodes[it]).find(|it| it.role != Role::Process)
    }

    fn add(&mut self, parent: Option<usize>, role: Role, case: Option<usize>) -> usize {
        self.nodes.push(Node { parent, role, processes: Vec::new(), case, owner: Ownership::default() });
        self.nodes.len() - 1
    }

    fn give(&mut self, node: usize, process: Stat) {
        if *self.node_of.entry(process.pid).or_insert(node) == node && !self.nodes[node].processes.contains(&process) {
            self.nodes[node].processes.push(process);
        }
    }

    /// Adds `top` and all below it, apart from what has a row already.
    fn grow(&mut self, tops: &Tops<'_>, top: Stat, parent: Option<usize>) {
        let Ok(processes) = tops.sweep.context.view.tree() else { return };
        let mut waiting: Vec<(Stat, Option<usize>, bool)> = vec![(top, parent, false)];
        while let Some((process, above, is_part_of_it)) = waiting.pop() {
            if self.node_of.contains_key(&process.pid) || process.pid == tops.sweep.context.view.host.reaper {
                continue;
            }
            let case = tops.cases.get(&process.pid).copied();
            let node = above.filter(|_| is_part_of_it).unwrap_or_else(|| self.add(above, Role::Process, case));
            self.nodes[node].role = match (self.nodes[node].case, tops.roles.get(&process.pid)) {
                (Some(_), _) => Role::Launch,
                (_, Some(role)) if above.is_none() || *role == Role::Agent => *role,
                _ => self.nodes[node].role,
            };
            let is_whole = self.nodes[node].case.is_some_and(|case| is_one_row(&tops.sweep.cases[case]));
            let children = processes.children(process.pid).filter(|child| child.start >= process.start).collect_vec();
            for child in &children {
                let is_a_part = is_whole || is_a_part_of(&tops.sweep.context, child, &process, children.len());
                waiting.push(((*child).clone(), Some(node), is_a_part && !tops.cases.contains_key(&child.pid)));
            }
            self.give(node, process);
        }
    }

    /// For one that has left its owner's tree, or has lost its owner.
    fn put_under_its_owner(&mut self, node: usize, case: &Case, headings: &mut HashMap<Ownership, usize>) {
        let owner = &case.description().owner;
        let is_named = owner.name.is_some() && matches!(owner.state, OwnerState::Alive | OwnerState::Dead);
        if self.nodes[node].parent.is_some() || !is_named {
            return;
        }
        let live =
            owner.pid.filter(|_| owner.state == OwnerState::Alive).and_then(|pid| self.node_of.get(&pid).copied());
        let parent = live.unwrap_or_else(|| {
            *headings.entry(owner.clone()).or_insert_with(|| {
                let heading = self.add(None, Role::Owner, None);
                self.nodes[heading].owner = owner.clone();
                heading
            })
        });
        let would_be_a_circle = self.upwards(Some(parent)).contains(&node);
        self.nodes[node].parent = Some(parent).filter(|_| !would_be_a_circle);
    }

    pub fn into_rows(self, sweep: &Sweep, meter: &Meter) -> Vec<Row> {
        let own = |node: &Node| {
            let of_case = node.case.and_then(|case| sweep.cases[case].size).unwrap_or_default();
            meter.of_processes(&node.processes) + Size { processes: 0, cpu: 0, memory: 0, ..of_case }
        };
        let mut sizes: Vec<Size> = self.nodes.iter().map(own).collect();
        for (node, _) in self.in_order(&sizes).into_iter().rev() {
            let size = sizes[node];
            self.nodes[node].parent.into_iter().for_each(|parent| sizes[parent] += size);
        }
        let kept = kept::in_force(&sweep.context.view, &sweep.context.settings.places).unwrap_or_default();
        let descriptions = self.descriptions(sweep);
        let row = |(index, depth): (usize, usize)| {
            let (Node { role, processes, case, .. }, description) = (&self.nodes[index], descriptions[index].clone());
            let id = match (case, processes.first()) {
                (Some(case), _) => sweep.cases[*case].launch.label.id.clone(),
                (None, Some(top)) => label_of(top).id,
                (None, None) => {
                    Label::new(SOURCE, Evidence::Guess, Kind::Job, format!("{:?}", description.owner).as_ref()).id
                }
            };
            let launch = case.map(|case| &sweep.cases[case].launch);
            let has_it = |it: &kept::KeptLaunch| {
                it.has_id(&id)
                    || processes.iter().any(|own| it.processes.contains(&own.fingerprint()))
                    || launch.is_some_and(|launch| it.path.is_some() && it.path == launch.anchor())
                    || launch.and_then(|it| it.parts.lineage.as_ref()).is_some_and(|run| it.marks.contains(&run.mark))
            };
            let is_kept = kept.iter().any(has_it);
            Row {
                id,
                depth,
                role: *role,
                description,
                processes: processes.clone(),
                size: sizes[index],
                is_kept,
                case: *case,
                whole: self.first_that_is_no_process(Some(index)).and_then(|it| it.case),
            }
        };
        self.in_order(&sizes).into_iter().map(row).collect()
    }

    /// Each node with its depth: parents before their children, and the costliest first.
    fn in_order(&self, sizes: &[Size]) -> Vec<(usize, usize)> {
        let cheapest_first = (0..self.nodes.len()).sorted_by_key(|&node| (sizes[node].cost(), Reverse(node)));
        let children = cheapest_first.into_group_map_by(|&node| self.nodes[node].parent);
        let under =
            |node: Option<usize>, depth: usize| children.get(&node).into_iter().flatten().map(move |it| (*it, depth));
        let (mut waiting, mut order) = (under(None, 0).collect_vec(), Vec::new());
        while let Some((node, depth)) = waiting.pop() {
            order.push((node, depth));
            waiting.extend(under(Some(node), depth + 1));
        }
        order
    }

    /// One for each node.
    fn descriptions(&self, sweep: &Sweep) -> Vec<Description> {
        let view = &sweep.context.view;
        let describe = |(node, project): (&Node, Option<PathBuf>)| {
            let (case, ports) = (node.case.map(|case| &sweep.cases[case]), ports_of(view, &node.processes));
            match case.map(|case| (case, case.description().into_owned())) {
                Some((case, own)) if is_one_row(case) || node.processes.is_empty() => Description { ports, ..own },
                Some((_, own)) => Description { name: self.name_of(sweep, node), ports, ..own },
                None if node.role == Role::Owner => {
                    let (name, owner) = (node.owner.name.clone().unwrap_or_default(), node.owner.clone());
                    Description { name, owner, ..Description::default() }
                }
                None => {
                    Description { name: self.name_of(sweep, node), ports, project, owner: self.owner_of(sweep, node) }
                }
            }
        };
        self.nodes.iter().zip(self.projects(sweep)).map(describe).collect()
    }

    /// One for each node. A folder may lie on a mount that hangs.
    fn projects(&self, sweep: &Sweep) -> Vec<Option<PathBuf>> {
        let folder = |node: &Node| sweep.context.view.cwd(node.processes.first()?.pid).ok();
        let (folders, context) = (self.nodes.iter().map(folder).collect_vec(), sweep.context.clone());
        let keyed = folders.iter().flatten().unique().map(|it| (it.display().to_string(), it.clone())).collect();
        let found = patience::map(keyed, 4, patience::READING, move |it| (it.clone(), project_of(&context, it)));
        let found: HashMap<PathBuf, Option<PathBuf>> = found.into_iter().flatten().collect();
        folders.into_iter().map(|folder| folder.and_then(|it| found.get(&it).cloned().unwrap_or(Some(it)))).collect()
    }

    fn name_of(&self, sweep: &Sweep, node: &Node) -> String {
        let (context, view) = (&sweep.context, &sweep.context.view);
        let programs = node.processes.iter().map(|process| program_of(context, process));
        let agent =
            node.processes.iter().find_map(|it| agent_that_is(context, it)).filter(|_| node.role == Role::Agent);
        let innermost = || programs.into_iter().find_or_last(|it| !tools::is_only_a_launcher(it)).unwrap_or_default();
        let program = agent.map_or_else(innermost, |agent| agent.short_name().to_owned());
        // An agent keeps its servers in its own session, and gives each command a new one.
        let serves_it = |top: &Stat| top.session != Some(top.pid) && matches!(view.descriptor(top.pid, 0), Ok(Some(_)));
        let is_a_server = match node.case {
            Some(case) => sweep.cases[case].launch.label.kind == Kind::Server,
            None if node.role == Role::Agent => false,
            None => {
                node.parent.is_some_and(|it| self.nodes[it].role == Role::Agent)
                    && node.processes.iter().take(1).any(serves_it)
            }
        };
        if is_a_server { tools::server_name(&program) } else { program }
    }

    /// The nearest agent or job above it.
    fn owner_of(&self, sweep: &Sweep, node: &Node) -> Ownership {
        match self.first_that_is_no_process(node.parent).and_then(|owner| Some((owner, owner.processes.first()?.pid))) {
            Some((owner, pid)) => {
                Ownership { name: Some(self.name_of(sweep, owner)), pid: Some(pid), state: OwnerState::Alive }
            }
            None => Ownership { state: OwnerState::None, ..Ownership::default() },
        }
    }
}

impl Tops<'_> {
    fn has(&self, pid: Pid) -> bool {
        self.roles.contains_key(&pid) || self.cases.contains_key(&pid)
    }
}

/// What the journal and the ledger give as the source of a process that only this tree lists.
const SOURCE: &str = "ps";

pub fn label_of(top: &Stat) -> Label {
    Label::of_process(SOURCE, Evidence::Guess, Kind::Job, top.fingerprint())
}

fn is_one_row(case: &Case) -> bool {
    !case.launch.label.kind.may_hold_any_program()
}

/// A browser's helper, a launcher's only child, or an agent's own second process.
fn is_a_part_of(context: &Context, child: &Stat, parent: &Stat, children: usize) -> bool {
    let is_in_a_browser =
        |it: &Stat| engines::is_part_of_a_browser(&it.name, &context.view.argv(it.pid).unwrap_or_default());
    let is_its_only_one = || {
        let program = program_of(context, parent);
        tools::is_only_a_launcher(&program)
            || program == program_of(context, child)
            || roots::launcher_of(context, child) == Some(parent.pid)
    };
    (is_in_a_browser(parent) && is_in_a_browser(child)) || (children == 1 && is_its_only_one())
}
