use keystile::domain::ChannelId;
use keystile::engine::Permit;
use keystile::vault::SendMessage;

fn through_the_field(mut permit: Permit<SendMessage>, channel: ChannelId) {
    permit.action.channel = channel; // E0616
}

fn through_the_accessor(permit: Permit<SendMessage>, channel: ChannelId) {
    permit.action().channel = channel; // E0594
}

fn main() {}
