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
        if let Some(trace) = &self.trace {
            trace.finalize(self.consensus.bootstrap())?;
        }
        // No PE asks anything of this one any more.
        self.stop_threads();
        let left = self.consensus.bootstrap().finalize();
        left.map_err(|error| Error::from(error).unless_exiting())?;
        self.monitor.close();
        self.trace.as_ref().inspect(|trace| trace.summarize());
        Ok(())
    }

    /// Fails the job unless this PE has finalized, so that no peer waits for it.
    pub fn abandon(&self) {
        if !self.monitor.is_closed() {
            self.monitor.fail_if_panicking();
            self.monitor.fail("it dropped its world without finalize");
            let _ = self.drain();
        }
    }

    /// Waits for all kernels. The process of a failed job may end next, so its trace ends here.
    pub fn drain(&self) -> Result<()> {
        self.monitor.check_not_forked()?;
        let drained = self.usage.drain();
        if self.monitor.liveness().failure().is_some() {
            self.trace.as_ref().inspect(|trace| trace.abandon());
        }
        drained
    }

    /// Each of these threads uses the ones after it.
    fn stop_threads(&self) {
        self.trace.as_ref().inspect(|trace| trace.stop());
        self.checks.strict().inspect(|strict| strict.stop());
        self.network.as_ref().inspect(|it| it.proxy().stop());
        self.service.stop();
    }
}

impl Drop for Runtime {
    fn drop(&mut self) {
        self.usage.close();
        self.views.settle();
        self.stop_threads();
    }
}

impl Inherited for Runtime {
    fn disown(&self) {
        self.monitor.disown();
        self.trace.as_ref().inspect(|trace| trace.disown());
    }
}
