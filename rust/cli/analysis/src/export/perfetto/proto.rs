// SPDX-License-Identifier: MIT OR Apache-2.0

//! The parts of Perfetto's `perfetto_trace.proto` that are used.

use prost::Message;

pub(super) const SLICE_BEGIN: i32 = 1;
pub(super) const SLICE_END: i32 = 2;
pub(super) const INSTANT: i32 = 3;

pub(super) const STATE_CLEARED: u32 = 1;
pub(super) const NEEDS_STATE: u32 = 2;

/// The field of `Trace` that holds its packets.
pub(super) const PACKET_TAG: u32 = 1;

#[derive(Message)]
pub(super) struct TracePacket {
    #[prost(uint64, optional, tag = "8")]
    pub(super) timestamp: Option<u64>,
    #[prost(uint32, tag = "10")]
    pub(super) trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "11")]
    pub(super) track_event: Option<TrackEvent>,
    #[prost(message, optional, tag = "12")]
    pub(super) interned_data: Option<InternedData>,
    #[prost(uint32, tag = "13")]
    pub(super) sequence_flags: u32,
    #[prost(message, optional, tag = "60")]
    pub(super) track_descriptor: Option<TrackDescriptor>,
}

#[derive(Message)]
pub(super) struct TrackEvent {
    #[prost(uint64, optional, tag = "3")]
    pub(super) category_iid: Option<u64>,
    #[prost(message, repeated, tag = "4")]
    pub(super) debug_annotations: Vec<DebugAnnotation>,
    #[prost(int32, tag = "9")]
    pub(super) kind: i32,
    #[prost(uint64, tag = "10")]
    pub(super) name_iid: u64,
    #[prost(uint64, tag = "11")]
    pub(super) track_uuid: u64,
    #[prost(string, tag = "23")]
    pub(super) name: String,
    #[prost(fixed64, optional, tag = "47")]
    pub(super) flow_id: Option<u64>,
    #[prost(fixed64, optional, tag = "48")]
    pub(super) terminating_flow_id: Option<u64>,
}

#[derive(Message)]
pub(super) struct DebugAnnotation {
    #[prost(string, tag = "6")]
    pub(super) string_value: String,
    #[prost(string, tag = "10")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct InternedData {
    #[prost(message, repeated, tag = "1")]
    pub(super) event_categories: Vec<Interned>,
    #[prost(message, repeated, tag = "2")]
    pub(super) event_names: Vec<Interned>,
}

#[derive(Message)]
pub(super) struct Interned {
    #[prost(uint64, tag = "1")]
    pub(super) iid: u64,
    #[prost(string, tag = "2")]
    pub(super) name: String,
}

#[derive(Message)]
pub(super) struct TrackDescriptor {
    #[prost(uint64, tag = "1")]
    pub(super) uuid: u64,
    #[prost(string, tag = "2")]
    pub(super) name: String,
    #[prost(message, optional, tag = "3")]
    pub(super) process: Option<ProcessDescriptor>,
    #[prost(message, optional, tag = "4")]
    pub(super) thread: Option<ThreadDescriptor>,
    #[prost(uint64, tag = "5")]
    pub(super) parent_uuid: u64,
}

#[derive(Message)]
pub(super) struct ProcessDescriptor {
    #[prost(int32, tag = "1")]
    pub(super) pid: i32,
    #[prost(string, tag = "6")]
    pub(super) process_name: String,
}

#[derive(Message)]
pub(super) struct ThreadDescriptor {
    #[prost(int32, tag = "1")]
    pub(super) pid: i32,
    #[prost(int32, tag = "2")]
    pub(super) tid: i32,
    #[prost(string, tag = "5")]
    pub(super) thread_name: String,
}

/// A `TracePacket` about scheduling. It is a type of its own so that the calls' packets stay small.
#[derive(Message)]
pub(super) struct SchedPacket {
    #[prost(message, optional, tag = "1")]
    pub(super) ftrace_events: Option<FtraceEventBundle>,
    #[prost(uint64, tag = "8")]
    pub(super) timestamp: u64,
    #[prost(uint32, tag = "10")]
    pub(super) trusted_packet_sequence_id: u32,
    #[prost(message, optional, tag = "117")]
    pub(super) task_state: Option<GenericKernelTaskStateEvent>,
    #[prost(message, optional, tag = "120")]
    pub(super) task_rename: Option<GenericKernelTaskRenameEvent>,
}

#[derive(Message)]
pub(super) struct GenericKernelTaskStateEvent {
    #[prost(uint32, tag = "1")]
    pub(super) cpu: u32,
    #[prost(string, tag = "2")]
    pub(super) comm: String,
    #[prost(uint32, tag = "3")]
    pub(super) tid: u32,
    #[prost(int32, tag = "4")]
    pub(super) state: i32,
    #[prost(uint32, tag = "5")]
    pub(super) prio: u32,
}

#[derive(Message)]
pub(super) struct GenericKernelTaskRenameEvent {
    #[prost(uint32, tag = "1")]
    pub(super) tid: u32,
    #[prost(string, tag = "2")]
    pub(super) comm: String,
}

#[derive(Message)]
pub(super) struct FtraceEventBundle {
    #[prost(uint32, required, tag = "1")]
    pub(super) cpu: u32,
    #[prost(message, required, tag = "2")]
    pub(super) event: FtraceEvent,
}

#[derive(Message)]
pub(super) struct FtraceEvent {
    #[prost(uint64, required, tag = "1")]
    pub(super) timestamp: u64,
    #[prost(uint32, required, tag = "2")]
    pub(super) pid: u32,
    #[prost(message, required, tag = "20")]
    pub(super) sched_waking: SchedWakingFtraceEvent,
}

#[derive(Message)]
pub(super) struct SchedWakingFtraceEvent {
    #[prost(string, tag = "1")]
    pub(super) comm: String,
    #[prost(uint32, tag = "2")]
    pub(super) pid: u32,
}
