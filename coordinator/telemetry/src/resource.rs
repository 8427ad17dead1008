//! The attributes that say who sent a span or a metric.

use common::RunSpec;
use opentelemetry::{Key, KeyValue};
use opentelemetry_sdk::Resource;

/// The SDK adds `OTEL_SERVICE_NAME` and `OTEL_RESOURCE_ATTRIBUTES`.
pub fn resource(spec: &RunSpec) -> Resource {
    let labels = spec.plan.labels.iter();
    let ours =
        Resource::builder_empty()
            .with_service_name("tokenstorm")
            .with_attribute(KeyValue::new("service.version", spec.version.clone()))
            .with_attribute(KeyValue::new("service.instance.id", spec.name()))
            .with_attributes(labels.map(|(name, value)| {
                KeyValue::new(format!("tokenstorm.label.{name}"), value.clone())
            }));
    let detected = Resource::builder().build();
    let service_name = Key::from_static_str("service.name");
    let theirs = detected.iter().filter(|(key, value)| {
        **key != service_name || !value.as_str().starts_with("unknown_service")
    });
    ours.with_attributes(theirs.map(|(key, value)| KeyValue::new(key.clone(), value.clone())))
        .build()
}
