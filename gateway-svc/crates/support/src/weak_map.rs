//! A map that keeps a value only while somebody else holds it.

use std::{
    collections::HashMap,
    hash::Hash,
    sync::{Arc, Weak},
};

/// Gives everyone who asks for a key the same value, for as long as any of them holds it.
///
/// The map has no lock of its own, so that it can share one with whatever changes along with it.
pub struct WeakMap<K, V> {
    values: HashMap<K, Weak<V>>,
}

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self {
            values: HashMap::new(),
        }
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    /// The key's value, if anybody still holds it.
    pub fn get(&self, key: &K) -> Option<Arc<V>> {
        self.values.get(key)?.upgrade()
    }

    /// The key's value, made anew if nobody holds one.
    pub fn get_or_insert_with(&mut self, key: K, make: impl FnOnce() -> V) -> Arc<V> {
        if let Some(value) = self.get(&key) {
            return value;
        }

        // Sweeping only when the map would otherwise grow spreads the cost over many inserts.
        if self.values.len() == self.values.capacity() {
            self.values.retain(|_, value| value.strong_count() > 0);
        }

        let value = Arc::new(make());
        self.values.insert(key, Arc::downgrade(&value));
        value
    }

    /// Forgets the key's value. Those who hold it keep it, and the next to ask gets a new one.
    pub fn remove(&mut self, key: &K) {
        self.values.remove(key);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_shared_while_it_is_held_and_made_anew_afterwards() {
        let mut map = WeakMap::default();
        let held = map.get_or_insert_with("key", || 1);
        assert_eq!(*map.get_or_insert_with("key", || 2), 1);

        drop(held);
        assert_eq!(*map.get_or_insert_with("key", || 3), 3);
    }

    #[test]
    fn keys_whose_values_are_gone_do_not_pile_up() {
        let mut map = WeakMap::default();
        for key in 0..1000 {
            map.get_or_insert_with(key, || ());
        }
        assert!(map.values.len() < 10);
    }
}
