import { execFile } from 'node:child_process'
import { promisify } from 'node:util'
import test from 'ava'

async function runExample(example) {
  const { stdout } = await promisify(execFile)(process.execPath, [`examples/dist/${example}/main.js`], {
    timeout: 120_000
  })
  return stdout.trim().split(/\r?\n/)
}

test('the plugins sync and relay on a default host, over a custom chain and pool', async t => {
  t.deepEqual(await runExample('own-host'), [
    'the reader synced to height 200',
    "the reader's note is accepted",
    "the reader's note is invalid: a note has from 1 to 140 bytes",
    'block 201 reached the reader, holding "hello"',
    'the pools hold 0 and 0 notes'
  ])
})

test("a chain's own votes are relayed to all nodes, and can be requested later", async t => {
  t.deepEqual(await runExample('votes'), [
    'a forged vote is invalid, and goes no further',
    'the validators received 4, 4, 4, 4 votes',
    'a late node queried a peer, and got 4 valid votes'
  ])
})

test('a network without blocks relays, syncs, confirms and expires two message types beside a DHT', async t => {
  t.deepEqual(await runExample('message-network'), [
    'an order is no quote: BAD_FORMAT',
    'the relays delivered 2 orders and 1 quote',
    'a late node synced 2 orders and 1 quote',
    'a client found the late node in the DHT, and got "buy 5"',
    'the late node has 3 libp2p peers, and 2 run Chainmesh',
    'the second node confirmed an order: 1 remains, and a copy is known',
    'the peer with the lowest weight sent "buy 5"',
    'after the quote expired, the nodes have 0, 0, 0 quotes'
  ])
})
