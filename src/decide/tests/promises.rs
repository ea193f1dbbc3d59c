//! The promises, on generated machines, against an oracle that knows what was staged.

use proptest::prelude::*;

use super::*;
use crate::machine::Way;

const WAYS: [Way; 5] = [Way::WorkingDirectory, Way::Descriptor, Way::Mapping, Way::Argument, Way::Word];
const QUESTIONS: [&str; 13] = [
    "stat",
    "processes",
    "user",
    "argv",
    "descriptors",
    "all_descriptors",
    "tcp_table",
    "unix_sockets",
    "peers",
    "references",
    "mounts",
    "held_in",
    "profile",
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Who {
    Outsider,
    /// One whose descriptors cannot be seen: another user's, or in a sandbox.
    Hidden,
    /// The main process of this job, if that runs.
    Job(usize),
}

#[derive(Clone, Copy, Debug)]
enum Tie {
    Tcp,
    Unix,
    Abstract,
    Input,
    Reference(Way),
    Lock,
    Mount,
}

/// A launch with a tree of processes, the last of which serves; or with nothing but its folder.
#[derive(Clone, Debug)]
struct Job {
    /// For each process after the first, which earlier one is its parent.
    tree: Option<Vec<usize>>,
    is_a_guess: bool,
    /// Alive, by a clock that is shifted so far.
    owner: Option<i64>,
    /// A second record, with a live owner, names its last process and its folder.
    is_claimed_again: bool,
    users: Vec<(Who, Tie)>,
}

#[derive(Clone, Debug)]
struct Plan {
    jobs: Vec<Job>,
    has_unread_records: bool,
}

fn plans() -> impl Strategy<Value = Plan> {
    let who = prop_oneof![Just(Who::Outsider), Just(Who::Hidden), (0..4_usize).prop_map(Who::Job)];
    let ties = [Tie::Tcp, Tie::Unix, Tie::Abstract, Tie::Input, Tie::Lock, Tie::Mount]
        .into_iter()
        .chain(WAYS.map(Tie::Reference));
    let job = (
        proptest::option::weighted(0.6, proptest::collection::vec(0..9_usize, 0..4)),
        any::<bool>(),
        proptest::option::weighted(0.15, proptest::sample::select(vec![0, -7, 7])),
        proptest::bool::weighted(0.1),
        // The kernel does not show a hidden process that shares one end of a pipe with a visible one.
        proptest::collection::vec((who, proptest::sample::select(ties.collect::<Vec<Tie>>())), 0..3)
            .prop_filter("one writer", |users| users.iter().filter(|(_, tie)| matches!(tie, Tie::Input)).count() < 2),
    );
    let job = job.prop_map(|(tree, is_a_guess, owner, is_claimed_again, users)| Job {
        tree,
        is_a_guess,
        owner,
        is_claimed_again,
        users,
    });
    (proptest::collection::vec(job, 4), proptest::bool::weighted(0.1))
        .prop_map(|(jobs, has_unread_records)| Plan { jobs, has_unread_records })
}

fn main_pid(job: usize) -> i32 {
    1000 + 100 * job as i32
}

impl Plan {
    fn stage(&self) -> Scene {
        let mut scene = Scene::empty();
        scene.unread = self.has_unread_records.then(|| Unknown(String::new()));
        scene.machine.start(700, 1, "outsider");
        scene.machine.start(701, 1, "ssh-agent").is_hidden = true;
        for (index, job) in self.jobs.iter().enumerate() {
            let main = main_pid(index);
            job.tree.iter().for_each(|_| _ = scene.machine.start(main, 1, "server"));
            for (child, parent) in job.tree.iter().flatten().enumerate() {
                scene.machine.start(main + 1 + child as i32, main + (parent % (child + 1)) as i32, "child");
            }
        }
        self.jobs.iter().enumerate().for_each(|(index, job)| job.stage(index, &mut scene));
        scene
    }

    /// Whether each job is wanted, by the rules as the manual gives them. All that is not, is one leak.
    fn wanted(&self) -> Vec<bool> {
        let mut wanted = vec![false; self.jobs.len()];
        for _ in 0..=self.jobs.len() {
            for (index, job) in self.jobs.iter().enumerate() {
                let keeps = |&(who, tie): &(Who, Tie)| {
                    let (exists, stays) = match who {
                        Who::Job(other) => (self.jobs[other].tree.is_some(), wanted[other]),
                        _ => (true, true),
                    };
                    match (tie, job.tree.is_some()) {
                        (Tie::Tcp | Tie::Unix | Tie::Abstract, true) => exists && stays,
                        (Tie::Input, true) => exists && stays && job.is_a_guess,
                        (Tie::Reference(_) | Tie::Mount, false) => exists && stays,
                        (Tie::Lock, false) => true,
                        _ => false,
                    }
                };
                let is_spoken_for = job.is_claimed_again || (job.is_a_guess && self.has_unread_records);
                wanted[index] = job.owner.is_some() || is_spoken_for || job.users.iter().any(keeps);
            }
        }
        wanted
    }
}

impl Job {
    fn stage(&self, index: usize, scene: &mut Scene) {
        let (main, folder, machine) = (main_pid(index), format!("/tmp/job{index}"), &mut scene.machine);
        let (last, port) = (main + self.tree.as_ref().map_or(0, Vec::len) as i32, 8000 + index as u16);
        let mut launch = claim(&index.to_string(), Some(main), vec![Folder::Reusable(machine.entry(&folder))]);
        if self.is_a_guess {
            (launch.label.evidence, launch.label.source) = (Evidence::Guess, "strays");
        }
        if let Some(offset) = self.owner {
            machine.start(main - 1, 1, "agent").clock_offset = offset;
            launch.terms.owners = vec![Owner::exactly(Fingerprint {
                start: Ticks((i64::from(main) - 1 + offset) as u64),
                ..process(main - 1)
            })];
        }
        machine.listen(last, port);
        let input = crate::machine::Channel::Pipe { id: main as u64, writes: false };
        for &(who, tie) in &self.users {
            let user = match who {
                Who::Outsider => 700,
                Who::Hidden => 701,
                Who::Job(other) => main_pid(other),
            };
            match tie {
                Tie::Lock => machine.file(&format!("{folder}/a/lock")).held = true,
                _ if !machine.processes.contains_key(&user) => {}
                Tie::Tcp => _ = machine.connect(user, last, port),
                Tie::Unix => machine.connect_unix(user, last, "/run/socket"),
                Tie::Abstract => machine.connect_unix(user, last, "@socket"),
                Tie::Input => {
                    machine.processes.get_mut(&main).map(|main| main.descriptors.insert(0, input));
                    machine
                        .at(user)
                        .descriptors
                        .insert(main, crate::machine::Channel::Pipe { id: main as u64, writes: true });
                }
                // What a hidden process has open shows only as a file that is held.
                Tie::Reference(Way::WorkingDirectory | Way::Descriptor | Way::Mapping) if who == Who::Hidden => {
                    machine.file(&format!("{folder}/a/file")).held = true;
                }
                Tie::Reference(way) => machine.at(user).refers(&format!("{folder}/a/file"), way),
                Tie::Mount => machine.binds.push((user, format!("{folder}/a").into(), "/volume".into())),
            }
        }
        scene.launches.push(launch);
        if self.is_claimed_again {
            scene.healthy(Some(last), Some(&folder));
        }
    }
}

/// For each job, whether it is condemned; and every process that would be signalled.
fn condemned(plan: &Plan, scene: &Scene) -> (Vec<bool>, Vec<i32>) {
    let all = Condemned::among(&scene.decide());
    let is_condemned = |job: usize| all.iter().any(|one| one.launch().dir() == Some(format!("/tmp/job{job}").into()));
    (
        (0..plan.jobs.len()).map(is_condemned).collect(),
        all.iter().flat_map(|one| &one.family().members).map(|member| member.pid.raw()).collect(),
    )
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, ..crate::seeded() })]
    #[test]
    fn all_that_is_unwanted_is_condemned_whole_and_nothing_else(plan in plans()) {
        let (wanted, (jobs, mut processes)) = (plan.wanted(), condemned(&plan, &plan.stage()));
        prop_assert_eq!(jobs, wanted.iter().map(|wanted| !wanted).collect::<Vec<bool>>());
        let trees = plan.jobs.iter().enumerate().filter(|(index, _)| !wanted[*index]);
        let expected = trees.flat_map(|(index, job)| (main_pid(index)..).take(job.tree.as_ref().map_or(0, |tree| tree.len() + 1)));
        processes.sort_unstable();
        prop_assert_eq!(processes, expected.collect::<Vec<i32>>());
    }

    #[test]
    fn hiding_a_fact_never_turns_a_keep_into_a_reap(
        plan in plans(),
        blind in proptest::sample::subsequence(QUESTIONS.to_vec(), 0..3),
        hidden in proptest::collection::vec((0..4_usize, 1..4_i32), 0..3),
    ) {
        let mut scene = plan.stage();
        scene.machine.blind = blind;
        for (job, child) in hidden {
            scene.machine.processes.entry(main_pid(job) + child).and_modify(|child| child.is_hidden = true);
        }
        let (jobs, _) = condemned(&plan, &scene);
        prop_assert!(jobs.iter().zip(plan.wanted()).all(|(&condemned, wanted)| !(condemned && wanted)));
    }
}
