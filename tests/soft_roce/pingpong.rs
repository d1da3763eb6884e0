//! Ping-pong on Soft-RoCE, between processes inside one guest.

use crate::common::*;
use crate::guest;

/// `pair NAME SERVER CLIENT` runs both ends, the client once the server is listening.
const HELPERS: &str = r#"
    serve="mrbench pingpong --bind 127.0.0.1"
    call="mrbench pingpong 127.0.0.1"
    listening() { until grep -qs ':4853 0*:0000 0A' /proc/net/tcp /proc/net/tcp6; do sleep 0.1; done; }
    pair() { step "$1-server" $2 & listening; step "$1-client" $3; wait; }
"#;

#[test]
fn every_mode_passes_alone_and_between_two_processes() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        &[
            HELPERS,
            r#"
        all="--modes plain,odp,contiguous -n 20"
        step loopback mrbench pingpong --loopback $all -s 1,4096 -r 3 --out loopback
        step remap mrbench pingpong --loopback --remap $all -e --out remap
        pair two "$serve $all -s 5000 --out two-server" "$call $all -s 5000 -e --out two-client"
        pair remap "$serve $all --remap --out remap-server" "$call $all --remap --out remap-client"
        pair mtu "$serve -n 5 -m 512" "$call -n 5"
        pair reuse "$serve -o -n 5 --remap --reuse" "$call -o -n 5 --remap --reuse"
        pair stale "$serve -n 5 --remap" "$call -c -n 5 --remap --reuse"
    "#,
        ]
        .concat(),
    );
    dir.step("loopback")
        .exits(0)
        .prints("Mbit/s")
        .prints("µs/iter")
        .prints(" 163840 ");
    assert_eq!(
        dir.rows("loopback", "op=round-trip status=ok samples=19")
            .len(),
        6
    );
    for name in [
        "remap",
        "two-server",
        "two-client",
        "remap-server",
        "remap-client",
    ] {
        dir.step(name).exits(0);
        dir.expect(name, "", "ok", "");
    }
    assert_eq!(
        dir.rows("remap-client", "workload=pingpong-remap samples=19")
            .len(),
        3 * 8
    );
    dir.step("mtu-client").exits(0).prints("--mtu 512");
    dir.step("reuse-server").exits(0);
    dir.step("reuse-client").exits(0);
    dir.step("stale-server").exits(1).says("stale data");
    dir.step("stale-client").exits(1).says("stale data");
}

#[test]
fn it_works_with_ibv_rc_pingpong_in_both_roles() {
    let dir = Scratch::new();
    guest::run(
        &dir,
        &[
            HELPERS,
            r#"
        for flag in "" -o; do
            both="-n 50 -s 8192 -m 2048 -r 10 -d rxe0 -i 1 -l 1 -p 18515 -g 1 $flag"
            pair "ours$flag" "$serve $both" "ibv_rc_pingpong $both 127.0.0.1"
            pair "theirs$flag" "ibv_rc_pingpong $both -e" "$call $both -e"
        done
        pair defaults "ibv_rc_pingpong -g 1" "$call"
        # ibv_rc_pingpong would wait for ever for a peer that has given up.
        ibv_rc_pingpong -g 1 -e -s 8192 & listening; step smaller-client $call; kill $! || :; wait
        (listening; exec ibv_rc_pingpong -g 1 -e 127.0.0.1) & step larger-server $serve -s 8192; kill $! || :; wait
    "#,
        ]
        .concat(),
    );
    for flag in ["", "-o"] {
        for (ours, theirs) in [
            ("ours#-server", "ours#-client"),
            ("theirs#-client", "theirs#-server"),
        ] {
            dir.step(&ours.replace('#', flag))
                .exits(0)
                .prints(" 819200 ")
                .prints("the peer is ibv_rc_pingpong");
            dir.step(&theirs.replace('#', flag))
                .exits(0)
                .prints("819200 bytes in");
        }
    }
    dir.step("defaults-client").exits(0).prints(" 8192000 ");
    dir.step("defaults-server").exits(0);
    dir.step("smaller-client")
        .exits(2)
        .says("IBV_WC_")
        .says("another size");
    dir.step("larger-server")
        .exits(2)
        .says("received 4096 bytes, not 8192");
}

#[test]
fn a_bad_peer_gives_a_clear_message() {
    let dir = Scratch::new();
    dir.write(
        "send",
        "exec 3<>/dev/tcp/127.0.0.1/18515; printf \"%0$1d\" 0 >&3; $2 <&3",
    );
    guest::run(
        &dir,
        &[
            HELPERS,
            r#"
        step absent $call --timeout 0.2
        step lonely $serve --timeout 0.2
        step gid mrbench pingpong --loopback -g 200
        pair malformed "$serve" "bash send 52 cat"
        pair oversized "$serve" "bash send 4000 cat"
        pair short "$serve" "bash send 10 true"
        pair silent "$serve --timeout 3" "bash send 10 cat"
        pair size "$serve -s 100" "$call -s 200"

        sent() { cat /sys/class/infiniband/rxe0/ports/1/hw_counters/sent_pkts; }
        # die NAME SERVER: kills the server in the middle of a long run.
        die() {
            before=$(sent); $2 -n 9999999 >/dev/null 2>&1 & server=$!
            listening; step "$1" $call -n 9999999 -e --timeout 2 --out "$1" &
            until [ $(($(sent) - before)) -gt 500 ]; do sleep 0.1; done
            kill -KILL $server; wait
        }
        die ours "$serve -e"
        die theirs "ibv_rc_pingpong -g 1 -e"
    "#,
        ]
        .concat(),
    );
    dir.step("absent")
        .exits(2)
        .says("ECONNREFUSED")
        .says("start mrbench pingpong");
    dir.step("lonely").exits(2).says("no client came");
    dir.step("gid").exits(2).says("choose --gid-idx from");
    for (name, cause) in [
        ("malformed", "malformed"),
        ("oversized", "oversized"),
        ("short", "hung up"),
        ("silent", "within 3s"),
        ("size", "size 200"),
    ] {
        dir.step(&format!("{name}-server")).exits(2).says(cause);
    }
    dir.step("size-client")
        .exits(2)
        .says("the peer runs with size 100");
    for name in ["ours", "theirs"] {
        dir.step(name).exits(1).says("the peer");
        assert!(number(&dir.rows(name, "status=failed")[0], "samples") > 10.0);
    }
}
