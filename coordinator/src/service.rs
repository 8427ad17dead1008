//! The gRPC service. It only carries messages between the network and the driver.

use std::sync::atomic::{AtomicU64, Ordering};

use common::Status;
use proto::cluster_server::{Cluster, ClusterServer};
use proto::{ClusterKey, FromWorker, StatusReply, StatusRequest, StopRequest, ToWorker};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, watch};
use tokio_stream::wrappers::UnboundedReceiverStream;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tonic::{Code, Request, Response, Streaming};

use crate::error::Error;
use crate::input::{Command, Input};
use crate::machine::LinkId;

struct Service {
    /// Bounded, so a slow coordinator slows its workers' links and their results coalesce.
    inbox: mpsc::Sender<Input>,
    status: watch::Receiver<Status>,
    links_opened: AtomicU64,
}

/// Serves until `done`, then until the workers have hung up.
pub fn serve(
    listener: TcpListener,
    key: &ClusterKey,
    inbox: mpsc::Sender<Input>,
    status: watch::Receiver<Status>,
    done: impl Future<Output = ()> + Send + 'static,
) -> Result<tokio::task::JoinHandle<Result<(), tonic::transport::Error>>, Error> {
    let service = ClusterServer::new(Service { inbox, status, links_opened: AtomicU64::new(0) })
        .max_decoding_message_size(proto::MAX_FRAME_BYTES)
        .max_encoding_message_size(proto::MAX_TO_WORKER_BYTES);
    let server = Server::builder()
        .tls_config(key.server_tls().timeout(proto::KEEP_ALIVE_TIMEOUT))?
        .http2_keepalive_interval(Some(proto::KEEP_ALIVE_INTERVAL))
        .http2_keepalive_timeout(Some(proto::KEEP_ALIVE_TIMEOUT))
        .add_service(service);
    // The builder's own socket settings do not reach a listener that is handed to it.
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    Ok(tokio::spawn(server.serve_with_incoming_shutdown(incoming, done)))
}

impl Service {
    fn reply(&self) -> Result<Response<StatusReply>, tonic::Status> {
        let json = serde_json::to_string(&*self.status.borrow());
        Ok(Response::new(StatusReply {
            status_json: json.map_err(|error| tonic::Status::internal(error.to_string()))?,
        }))
    }
}

#[tonic::async_trait]
impl Cluster for Service {
    type WorkStream = UnboundedReceiverStream<Result<ToWorker, tonic::Status>>;

    async fn work(
        &self,
        request: Request<Streaming<FromWorker>>,
    ) -> Result<Response<Self::WorkStream>, tonic::Status> {
        let link = LinkId(self.links_opened.fetch_add(1, Ordering::Relaxed));
        // A worker that does not acknowledge its leases is soon given no more, which bounds this channel.
        let (sender, stream) = mpsc::unbounded_channel();
        let (inbox, mut incoming) = (self.inbox.clone(), request.into_inner());
        tokio::spawn(async move {
            let mut input = Input::Opened(link, sender);
            while inbox.send(input).await.is_ok() {
                input = match incoming.message().await {
                    Ok(Some(FromWorker { message: Some(message) })) => {
                        Input::Message(link, Box::new(message))
                    }
                    Err(status) if matches!(status.code(), Code::OutOfRange | Code::Internal) => {
                        let _ = inbox.send(Input::Unreadable(link, status.message().into())).await;
                        break;
                    }
                    _ => break,
                };
            }
            let _ = inbox.send(Input::Closed(link)).await;
        });
        Ok(Response::new(UnboundedReceiverStream::new(stream)))
    }

    async fn status(
        &self,
        _: Request<StatusRequest>,
    ) -> Result<Response<StatusReply>, tonic::Status> {
        self.reply()
    }

    async fn stop(
        &self,
        request: Request<StopRequest>,
    ) -> Result<Response<StatusReply>, tonic::Status> {
        let stop = Command::Stop {
            detail: "it was stopped with `tokenstorm stop`".into(),
            at_once: request.get_ref().at_once,
        };
        // A run that is already ending has nothing more to do.
        let _ = self.inbox.send(Input::Command(stop)).await;
        self.reply()
    }
}
