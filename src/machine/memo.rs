//! Answers that are worked out once, and can be written down and read back.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock};

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::os::patience::lock;

#[derive(smart_default::SmartDefault)]
pub struct Memo<K, V>(Mutex<HashMap<K, Arc<OnceLock<V>>>>);

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    /// An answer that never comes holds up only those who ask the same question.
    pub fn get(&self, key: K, read: impl FnOnce() -> V) -> V {
        let cell = Arc::clone(lock(&self.0).entry(key).or_default());
        cell.get_or_init(read).clone()
    }
}

impl<K, T: Clone, E: Clone> Memo<K, Result<T, E>> {
    pub fn rewrite(&self, rewrite: impl Fn(&mut T)) {
        for cell in lock(&self.0).values_mut() {
            Arc::make_mut(cell).get_mut().into_iter().flatten().for_each(&rewrite);
        }
    }
}

/// Pairs of question and answer. One with a path that is not UTF-8 is left out, and so becomes "cannot tell".
impl<K: Serialize, V: Serialize> Serialize for Memo<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer
            .collect_seq(lock(&self.0).iter().filter_map(|(key, cell)| serde_json::to_value((key, cell.get()?)).ok()))
    }
}

impl<'de, K: Deserialize<'de> + Eq + Hash, V: Deserialize<'de>> Deserialize<'de> for Memo<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let pairs = Vec::<(K, V)>::deserialize(deserializer)?;
        Ok(Self(Mutex::new(pairs.into_iter().map(|(key, answer)| (key, Arc::new(answer.into()))).collect())))
    }
}
