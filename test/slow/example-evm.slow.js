/** The whole program of examples/evm, and its node in a process that is killed. */
import { execFile } from 'node:child_process'
import { existsSync, readFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { promisify } from 'node:util'
import { createBlockFromRLP } from '@ethereumjs/block'
import { RLP } from '@ethereumjs/rlp'
import test from 'ava'
import { createNode, equalBytes, verifyChain } from 'chainmesh'
import { until } from 'chainmesh/testkit'
import { createChainRules } from '../../examples/dist/evm/chain-rules.js'
import { getLink, keccak256 } from '../../examples/dist/evm/encoding.js'
import { createCommon, readNetwork } from '../../examples/dist/evm/network.js'
import { openPorts } from '../../examples/dist/evm/node.js'
import { readAccount, readHead } from '../../examples/dist/evm/vm.js'
import { Sandbox } from '../support/command.js'
import { BOB, extendChain, NETWORK } from '../support/evm.js'

const ROOT = resolve(import.meta.dirname, '../..')
const DATA_DIRECTORY = resolve(ROOT, process.env.CHAINMESH_TEST_DATA ?? '../shared/data', 'ethereum')
const TIMEOUT_MS = 120_000

const runNode = async (args, env) =>
  promisify(execFile)(process.execPath, args, { cwd: ROOT, env: { ...process.env, ...env }, timeout: TIMEOUT_MS })

/** Returns the first node's head, and the thread ids of the recoveries of each signed message. */
async function runExample(t, args) {
  t.timeout(TIMEOUT_MS)
  const logPath = join(new Sandbox(t).directory, 'recoveries')
  const program = ['--import', './test/support/evm-recovery-log.js', 'examples/dist/evm/main.js']
  const { stdout, stderr } = await runNode([...program, ...args], { RECOVERY_LOG: logPath })
  const [firstLine, ...lines] = stdout.trim().split('\n')
  const head = firstLine.replace('the first node is at ', '')
  t.is(stderr, '')
  t.deepEqual(lines, [
    `the second synced to ${head}`,
    'the third transfer alone is early',
    'the first node pooled 3 transfers from the second',
    'mined: Bob has 300 wei',
    'reorganised: Bob has 0 wei, and 3 transfers are pooled',
    'mined again: Bob has 300 wei at the second node'
  ])
  const entries = readFileSync(logPath, 'utf8')
    .trim()
    .split('\n')
    .map(line => line.split(' '))
  const recoveries = Map.groupBy(entries, ([messageHash]) => messageHash)
  t.true(
    entries.some(([, threadId]) => threadId !== '0'),
    'some recoveries ran on worker threads'
  )
  // Neither node can execute a transaction without one recovery, so two in all is one on each.
  t.deepEqual(
    [...recoveries].filter(([, group]) => group.length !== 2),
    []
  )
  return { head, recoveries }
}

test.serial('without data, two nodes sync, mine and reorganise, and each recovers each sender once', async t => {
  const { head, recoveries } = await runExample(t, [])
  t.regex(head, /^height 5, /)
  t.is(recoveries.size, 8 + 3)
})

const testWithData = existsSync(DATA_DIRECTORY) ? test.serial : test.serial.skip
testWithData('the real chain in CHAINMESH_TEST_DATA syncs to its tip, with one recovery on each node', async t => {
  const { head, recoveries } = await runExample(t, [DATA_DIRECTORY])
  const { network, blocks } = readNetwork(DATA_DIRECTORY)
  const decodedBlocks = blocks.map(block =>
    createBlockFromRLP(block, { common: createCommon(network), setHardfork: true })
  )
  const hash = '0xd226371d0b1551adb03fb52b71f08e3e11247fe9b1af994768af8cdaa8e7dcd7'
  t.is(head, `height 54, hash ${hash}, state root 0x${decodedBlocks.at(-1).header.stateRoot.toHex()}`)
  const txs = decodedBlocks.flatMap(block => block.transactions)
  t.is(txs.filter(tx => recoveries.has(tx.getMessageToVerifySignature().toHex())).length, 249)
})

testWithData('a block of the real chain with a wrong difficulty or an unrelated uncle is invalid', async t => {
  const { network, blocks } = readNetwork(DATA_DIRECTORY)
  const { chain } = await openPorts(new Sandbox(t).directory, network)
  t.teardown(async () => chain.close())
  await chain.import(blocks.slice(0, 2))
  const parentHeader = RLP.decode(blocks[1])[0]
  const mutations = [
    [([header]) => (header[7][2] ^= 1), /difficulty/],
    [([, , [uncle]]) => (uncle[0][0] ^= 1), /uncle with number/],
    [([, , [uncle]]) => (uncle[8] = Uint8Array.of(9)), /uncle with number/],
    [([, , uncles]) => (uncles[0] = parentHeader), /uncle with number/]
  ]
  for (const [mutateFields, reason] of mutations) {
    const fields = RLP.decode(Uint8Array.from(blocks[2]))
    mutateFields(fields)
    fields[0][1] = keccak256(RLP.encode(fields[2]))
    t.regex((await chain.import([RLP.encode(fields)]))[0].reason, reason)
  }
})

const getHashes = blocks => blocks.map(block => getLink(block).hash.toHex())

async function extendBy(ports, blockCount, value) {
  const blocks = []
  while (blocks.length < blockCount) blocks.push(await extendChain(ports, { value }))
  return getHashes(blocks)
}

/** A peer has 8 blocks. The crashing node has `ownBlockCount` others, and is killed as it executes the peer's fifth. */
async function killAndRestart(t, { ownBlockCount, maxReorgBytes }) {
  t.timeout(TIMEOUT_MS)
  const sandbox = new Sandbox(t)
  const directory = join(sandbox.directory, 'crashing')
  const peer = await openPorts(join(sandbox.directory, 'peer'), NETWORK)
  const peerHashes = await extendBy(peer, 8, 10)
  const peerNode = await createNode({ chain: peer.chain, mempool: peer.mempool })
  t.teardown(async () => peerNode.stop().then(async () => peer.chain.close()))
  const original = await openPorts(directory, NETWORK)
  const ownHashes = await extendBy(original, ownBlockCount, 1)
  await original.chain.close()

  const options = { directory, bootstrap: peerNode.addresses, killHeight: 5, maxReorgBytes }
  const { signal, stdout } = await t.throwsAsync(
    runNode(['test/support/evm-crashing-node.js', JSON.stringify(options)])
  )
  t.is(signal, 'SIGKILL')
  const { applying, head } = JSON.parse(stdout)
  t.is(applying, peerHashes[4])

  const restarted = await openPorts(directory, NETWORK)
  const { chain, mempool, common } = restarted
  const restartHead = chain.status().hash.toHex()
  const node = await createNode({ chain, mempool, bootstrap: peerNode.addresses })
  await until(chain, 'head', () => equalBytes(chain.status().hash, peer.chain.status().hash))
  await node.stop()
  t.deepEqual(readHead(chain.state, common).stateRoot, readHead(peer.chain.state, common).stateRoot)
  t.is((await readAccount(chain.state, common, BOB.bytes)).balance, 80n)
  const getEntries = ({ state }) => Array.from(state.entries(), entry => entry.map(bytes => bytes.toHex()))
  t.deepEqual(getEntries(chain), getEntries(peer.chain))
  await chain.close()
  t.like(await verifyChain({ directory, rules: createChainRules(NETWORK) }), { ok: true, height: 8 })
  return { head, restartHead, peerHashes, ownHashes }
}

test.serial('a node that is killed in a sync resumes from its last commit, and reaches the same state', async t => {
  const { head, restartHead, peerHashes } = await killAndRestart(t, { ownBlockCount: 0 })
  t.true(peerHashes.slice(0, 4).includes(head), 'part of the chain was committed at the kill')
  t.is(restartHead, head)
})

// The fifth block of the peer's branch is lighter than the node's sixth, so only a reorganisation executes it.
test.serial('a node that is killed in a reorganisation of one commit reaches the same state', async t => {
  const { head, ownHashes } = await killAndRestart(t, { ownBlockCount: 6 })
  t.is(head, ownHashes.at(-1))
})

test.serial('a node that is killed between the commits of a reorganisation reaches the same state', async t => {
  const { head, peerHashes } = await killAndRestart(t, { ownBlockCount: 6, maxReorgBytes: 1 })
  t.true(peerHashes.slice(0, 4).includes(head), 'the head was on the new branch, below the old tip, at the kill')
})
