//! A process's connections to clusters, shared by its jobs.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use shardmill_common::Result;
use shardmill_connectors::CertificateRoot;
use tokio::sync::OnceCell;

use crate::{cluster::ClusterSession, endpoint::Endpoint};

/// How long a session stays open once it was last asked for, if nothing uses it.
const IDLE_LIFE: Duration = Duration::from_secs(60);

type SessionSlot = OnceCell<ClusterSession>;

#[derive(Clone, Default)]
pub struct Sessions {
    certificate_root: CertificateRoot,
    slots: Arc<Mutex<HashMap<Endpoint, Weak<SessionSlot>>>>,
}

impl Sessions {
    pub fn with_certificates_under(root: CertificateRoot) -> Self {
        Self { certificate_root: root, ..Self::default() }
    }

    pub async fn get(&self, endpoint: &Endpoint) -> Result<ClusterSession> {
        let slot = self.slot(endpoint);
        let connect = || ClusterSession::connect(endpoint, &self.certificate_root);
        let cluster = slot.get_or_try_init(connect).await?.clone();
        tokio::spawn(async move {
            tokio::time::sleep(IDLE_LIFE).await;
            drop(slot);
        });
        Ok(cluster)
    }

    fn slot(&self, endpoint: &Endpoint) -> Arc<SessionSlot> {
        let mut slots = self.slots.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(slot) = slots.get(endpoint).and_then(Weak::upgrade) {
            return slot;
        }
        slots.retain(|_, slot| slot.strong_count() > 0);
        let slot = Arc::default();
        slots.insert(endpoint.clone(), Arc::downgrade(&slot));
        slot
    }
}
