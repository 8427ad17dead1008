//! Tells the exporting tasks that the run is over.

use std::time::Duration;

use tokio::sync::watch;

/// How long the end of a run waits for a collector.
const LAST_EXPORT_WAIT: Duration = Duration::from_secs(3);

/// The run has ended once the sender is dropped.
#[derive(Clone)]
pub struct RunEnd(pub watch::Receiver<()>);

impl RunEnd {
    pub async fn wait(mut self) {
        while self.0.changed().await.is_ok() {}
    }

    /// Runs `exports`, but not for long past the end of the run. Says whether they got done.
    pub async fn limit(self, exports: impl Future<Output = ()>) -> bool {
        let deadline = async {
            self.wait().await;
            tokio::time::sleep(LAST_EXPORT_WAIT).await;
        };
        tokio::select! {
            () = exports => true,
            () = deadline => false,
        }
    }
}
