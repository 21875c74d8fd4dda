use futures_util::FutureExt;

use super::*;

const MIB: usize = 1 << 20;

fn holding(share: &Share, bytes: usize) -> Option<Reservation> {
    let mut held = share.reservation();
    held.try_hold(bytes).then_some(held)
}

#[test]
fn the_more_an_owner_wants_the_sooner_it_stops() {
    let budget = Budget::new(64 * MIB);
    assert!(holding(&budget.share("alone"), 16 * MIB + 1).is_none());
    assert!(holding(&budget.share("alone"), 16 * MIB).is_some());
    let large = holding(&budget.share("large"), 8 * MIB).unwrap();
    assert!(holding(&budget.share("also large"), 3 * MIB).is_none());
    let medium = Vec::from_iter((0..20).map_while(|it| holding(&budget.share(it), 2 * MIB)));
    assert_eq!(medium.len(), 11);
    // What an owner holds already does not stop its modest messages.
    assert!(holding(&budget.share(0), MIB / 2).is_some());
    drop((large, medium));
    assert_eq!(budget.used(), 0);
}

#[tokio::test]
async fn one_message_at_a_time_may_be_larger_than_the_whole_budget() {
    let budget = Budget::new(MIB);
    let (first, second) = (budget.share(1), budget.share(2));
    let (mut large, mut next) = (first.reservation(), second.reservation());
    assert!(large.grow(16 * MIB).now_or_never().is_some() && !first.is_in_the_way());
    assert!(next.grow(20 << 10).now_or_never().is_some());

    let mut growing = Box::pin(next.grow(16 * MIB));
    assert!((&mut growing).now_or_never().is_none());
    assert!(first.is_in_the_way() && !second.is_in_the_way());
    drop(large);
    growing.await;
    assert!(next.is_overdrawn() && budget.used() == 16 * MIB + (20 << 10));
}

#[tokio::test]
async fn a_finished_message_that_fits_gives_up_the_overdraft_and_goes_to_its_reader() {
    let budget = Budget::new(64 * MIB);
    let (mut answer, reader) = (budget.share("server").reservation(), budget.share("session"));
    answer.grow(12 * MIB).await;
    assert!(answer.is_overdrawn());
    answer.settle(12 * MIB, &reader);
    assert!(!answer.is_overdrawn() && holding(&reader, 6 * MIB).is_none());
    assert!(holding(&budget.share("server"), 2 * MIB).is_some());
}

#[tokio::test]
async fn a_request_waits_for_its_owners_earlier_ones_and_a_small_one_for_nothing() {
    let share = Budget::new(MIB).share(1);
    let [mut first, mut second, mut small] = [(); 3].map(|()| share.reservation());
    first.admit(4 * MIB).await;
    assert!(second.admit(4 * MIB).now_or_never().is_none());
    assert!(small.admit(SMALL).now_or_never().is_some());
    drop(first);
    assert!(second.admit(4 * MIB).now_or_never().is_some() && !second.is_overdrawn());
}

#[tokio::test]
async fn only_large_work_leaves_the_thread() {
    let (share, id) = (Budget::new(MIB).share(1), || std::thread::current().id());
    assert_eq!(share.judge(SMALL, id).await, id());
    assert_ne!(share.judge(SMALL + 1, id).await, id());
}

/// Returns how many of the first owner's 100 pieces of work went before the second owner's one.
async fn served_first(work: impl AsyncFn(&Share)) -> usize {
    let (budget, order) = (Budget::new(MIB), std::sync::Mutex::new(Vec::new()));
    let one = async |owner| {
        work(&budget.share(owner)).await;
        order.lock().unwrap().push(owner);
    };
    futures_util::future::join_all([1; 100].into_iter().chain([2]).map(one)).await;
    order.into_inner().unwrap().iter().position(|owner| *owner == 2).unwrap()
}

#[tokio::test]
async fn a_flood_of_requests_or_long_steps_does_not_go_before_a_neighbour() {
    assert!(served_first(async |share| share.begin_request().await).await <= 16);
    assert!(served_first(async |share| share.judge(SMALL, || ()).await).await <= 2);
}
