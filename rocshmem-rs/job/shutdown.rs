//! The end of a PE. Whatever runs stops before what it needs: first kernels, then the threads that
//! serve them. Memory goes with its last owner, which may be an allocation.

use rocshmem_bootstrap::fork::Inherited;

use super::Runtime;
use crate::{Error, Result};

impl Runtime {
    /// Collective.
    pub fn finalize(&self) -> Result<()> {
        self.monitor.check_not_forked()?;
        self.monitor.close_streams();
        let complete = self
            .usage
            .drain()
            .and_then(|()| self.checks.deliver_everything());
        let complete = complete.and_then(|()| self.paths.quiet_network());
        self.consensus.agree("finalize", complete)?;
        // No PE asks anything of this one any more.
        self.stop_threads();
        let left = self.consensus.bootstrap().finalize();
        left.map_err(|error| Error::from(error).unless_exiting())?;
        self.monitor.close();
        Ok(())
    }

    /// Fails the job unless this PE has finalized, so that no peer waits for it.
    pub fn abandon(&self) {
        if !self.monitor.is_closed() {
            self.monitor.fail_if_panicking();
            self.monitor.fail("it dropped its world without finalize");
            let _ = self.usage.drain();
        }
    }

    /// Each of these threads uses the ones after it.
    fn stop_threads(&self) {
        self.checks.strict().inspect(|strict| strict.stop());
        self.network.as_ref().inspect(|network| network.stop());
        self.service.stop();
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.usage.close();
        self.stop_threads();
    }
}

impl Inherited for Runtime {
    fn disown(&self) {
        self.monitor.disown();
    }
}
