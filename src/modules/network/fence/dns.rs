//! The DNS stub. It gives each allowed name a loopback address of its own, and never asks anyone.

use std::collections::VecDeque;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Mutex;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::net::UdpSocket;

use crate::domain::{HostPort, lock};
use crate::modules::network::client::Client;
use crate::modules::network::host::{self, HTTPS};

const MAX_QUERY: usize = 512;
/// In the header: one question, no answer and no authority, and then at most one more record.
const COUNTS: [u8; 7] = [0, 1, 0, 0, 0, 0, 0];
const TTL_SECONDS: u32 = 60;
/// Under a wildcard there is no end to names, so the one that was asked for longest ago is forgotten.
const MAX_NAMES: usize = 2_048;
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(127, 75, 0, 2);
const ADDRESSES: u32 = 1 << 20;

#[derive(Default)]
pub struct Names {
    known: VecDeque<(String, Ipv4Addr)>,
    issued: u32,
}

impl Names {
    pub fn name_at(&self, address: IpAddr) -> Option<String> {
        self.known.iter().rfind(|(_, own)| *own == address).map(|(name, _)| name.clone())
    }

    fn address_of(&mut self, name: String) -> Ipv4Addr {
        let known = self
            .known
            .iter()
            .rposition(|(own, _)| *own == name)
            .and_then(|at| self.known.remove(at));
        let address = known.map_or_else(
            || {
                self.issued = (self.issued + 1) % ADDRESSES;
                Ipv4Addr::from_bits(FIRST_ADDRESS.to_bits() + self.issued)
            },
            |(_, address)| address,
        );
        self.known.push_back((name, address));
        self.known.drain(..self.known.len().saturating_sub(MAX_NAMES));
        address
    }
}

pub async fn serve(socket: UdpSocket, client: &dyn Client, ports: &[u16], names: &Mutex<Names>) {
    let mut buffer = [0; MAX_QUERY];
    loop {
        let Ok((size, from)) = socket.recv_from(&mut buffer).await else { continue };
        if let Some(reply) = answer(buffer.split_at(size).0, client, ports, names).await {
            let _ = socket.send_to(&reply, from).await;
        }
        tokio::task::yield_now().await;
    }
}

async fn answer(
    query: &[u8],
    client: &dyn Client,
    ports: &[u16],
    names: &Mutex<Names>,
) -> Option<Vec<u8>> {
    query.get(4..12).filter(|counts| counts.starts_with(&COUNTS) && counts.last() <= Some(&1))?;
    let query = Packet::parse(query).ok().filter(|it| !it.has_flags(PacketFlag::RESPONSE))?;
    let (mut reply, question) =
        (Packet::new_reply(query.id()), query.questions.into_iter().next()?);
    reply.set_flags(
        PacketFlag::AUTHORITATIVE_ANSWER
            | PacketFlag::RECURSION_DESIRED
            | PacketFlag::RECURSION_AVAILABLE,
    );
    let labels =
        question.qname.as_bytes().map(String::from_utf8_lossy).collect::<Vec<_>>().join(".");
    let name = host::parse(&format!("{labels}:{HTTPS}"), None).filter(|it| it.ip().is_none());
    // Programs ask for both kinds of address at once, and one denial is enough.
    let [wants_address, is_second] =
        [TYPE::A, TYPE::AAAA].map(|it| question.qtype == QTYPE::TYPE(it));
    let is_listed = |name: &HostPort| {
        ports.iter().any(|&port| client.is_listed(&HostPort { port, ..name.clone() }))
    };
    match name {
        Some(name) if is_listed(&name) => {
            let record = |address: Ipv4Addr| {
                ResourceRecord::new(
                    question.qname.clone(),
                    CLASS::IN,
                    TTL_SECONDS,
                    RData::A(address.into()),
                )
            };
            reply.answers.extend(wants_address.then(|| record(lock(names).address_of(name.host))));
        }
        unlisted => {
            if let Some(name) = unlisted.filter(|_| !is_second) {
                client.refuse_lookup(&name).await;
            }
            *reply.rcode_mut() = RCODE::NameError;
        }
    }
    reply.questions.push(question);
    reply.build_bytes_vec_compressed().ok()
}
