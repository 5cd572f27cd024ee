import { EventEmitter } from 'node:events'
import { existsSync, readdirSync, writeFileSync } from 'node:fs'
import { join, resolve } from 'node:path'
import { fileURLToPath } from 'node:url'
import { multiaddr } from '@multiformats/multiaddr'
import test from 'ava'
import { Block } from 'bitcoinjs-lib'
import { ACCEPTED, createMempool, createNode, equalBytes, openChain, toHex } from 'chainmesh'
import { connect, MemoryChain, simulate, startProxy, until } from 'chainmesh/testkit'
import * as fc from 'fast-check'
import { sortByAncestry, readBlockFile } from '../examples/dist/bitcoin/block-file.js'
import {
  checkDifficulty,
  checkWork,
  decodeTarget,
  encodeTarget,
  getConsensusParameters
} from '../examples/dist/bitcoin/header-rules.js'
import { createMainnetGenesis } from '../examples/dist/bitcoin/mainnet-genesis.js'
import {
  createBitcoinRules,
  getLink,
  openBitcoinChain,
  poolRules,
  formatHash,
  decodeTxs
} from '../examples/dist/bitcoin/rules.js'
import { addNode, relayBlock } from '../packages/relay/test/compact-fixtures.js'
import { mineBlock, createTransaction } from './support/bitcoin.js'
import { assertCommandError, Sandbox } from './support/command.js'

const ROOT = fileURLToPath(new URL('..', import.meta.url))
const program = join(ROOT, 'examples/dist/bitcoin/main.js')
const MAINNET = '000000000019d6689c085ae165831e934ff763ae46a2a6c172b3f1b60a8ce26f'

const getBlockId = block => formatHash(getLink(block).hash)
const getCodes = verdicts => verdicts.map(({ code, outcome }) => code ?? outcome)

function mineChain(length) {
  const blocks = [mineBlock()]
  while (blocks.length < length) blocks.push(mineBlock(blocks.at(-1), { txs: [createTransaction()] }))
  return blocks
}

function mutateBody(bytes, mutateTxs) {
  const block = Block.fromBuffer(Uint8Array.from(bytes))
  mutateTxs(block.transactions)
  return block.toBuffer()
}

function encodeBlockFile(blocks) {
  return Buffer.concat(
    blocks.flatMap(block => {
      const prefix = Buffer.from('fabfb5da00000000', 'hex')
      prefix.writeUInt32LE(block.length, 4)
      return [prefix, block]
    })
  )
}

async function openTestChain(t, [genesis, ...blocks], rules = createBitcoinRules) {
  const chain = await openChain({ directory: new Sandbox(t).directory, genesis, rules })
  t.teardown(async () => chain.close())
  await chain.import(blocks)
  return chain
}

/** The node does not dial, so that each test defines its own topology. */
async function startNode(t, blocks, rules = poolRules, chainRules = createBitcoinRules) {
  const chain = await openTestChain(t, blocks, chainRules)
  const node = await createNode({ chain, mempool: createMempool({ chain, rules }), nodeManager: { minPeers: 0 } })
  t.teardown(node.stop)
  return node
}

test.serial(
  'the example syncs a shuffled, forked and padded block file between processes, and removes its temporary files',
  async t => {
    const sandbox = new Sandbox(t)
    const blocks = mineChain(121)
    const orphanBlock = mineBlock(mineBlock(blocks[0]))
    writeFileSync(
      sandbox.resolvePath('blk.dat'),
      Buffer.concat([encodeBlockFile([orphanBlock, mineBlock(blocks[7]), ...blocks.toReversed()]), Buffer.alloc(99)])
    )
    const { code, stdout, stderr } = await sandbox.run(['blk.dat'], { program })
    t.is(code, 0, stderr)
    t.deepEqual(stdout.trim().split('\n'), [
      'left out 1 of the blocks, which do not descend from the first',
      `fetched height 0, ${getBlockId(blocks[0])}`,
      `synced with 3 peers to height 120, ${getBlockId(blocks[120])}`
    ])
    t.deepEqual(readdirSync(sandbox.directory), ['blk.dat'])
  }
)

test.serial('the example reports an invalid block in one line', async t => {
  const sandbox = new Sandbox(t)
  const blocks = mineChain(3)
  const invalidBlock = mineBlock(blocks[2], { hasWork: false })
  writeFileSync(sandbox.resolvePath('blk.dat'), encodeBlockFile([...blocks, invalidBlock]))
  assertCommandError(
    t,
    await sandbox.run(['blk.dat'], { program }),
    new RegExp(`block ${getBlockId(invalidBlock)} is not valid: block hash is above its target`)
  )
})

test('a block file is read completely, or rejected with the cause', async t => {
  const path = new Sandbox(t).resolvePath('blk.dat')
  const writeAndRead = bytes => {
    writeFileSync(path, bytes)
    return readBlockFile(path).map(toHex)
  }
  const blocks = mineChain(2)
  t.deepEqual(writeAndRead(encodeBlockFile(blocks)), blocks.map(toHex))
  t.deepEqual(writeAndRead(blocks[1]), [toHex(blocks[1])])
  await fc.assert(
    fc.property(fc.uint8Array({ maxLength: 300, size: 'max' }), bytes => {
      t.throws(() => writeAndRead(bytes), { message: /neither a block file nor a raw block/ })
    }),
    { seed: 1 }
  )
  await fc.assert(
    fc.property(fc.integer({ min: 1, max: blocks[1].length + 7 }), truncatedBytes => {
      t.throws(() => writeAndRead(encodeBlockFile(blocks).subarray(0, -truncatedBytes)), {
        message: new RegExp(`damaged at byte ${blocks[0].length + 8}$`)
      })
    }),
    { seed: 1 }
  )
})

test('the mainnet genesis is prepended to its children, and other blocks start from their own root', t => {
  t.deepEqual(
    sortByAncestry([mineBlock(createMainnetGenesis())])
      .map(getBlockId)
      .slice(0, -1),
    [MAINNET]
  )
  const blocks = mineChain(5).slice(2)
  t.deepEqual(sortByAncestry(blocks.toReversed()), blocks)
})

test('a block needs its parent, its work and a target that the network allows', async t => {
  const [genesis, first, second] = mineChain(3)
  const chain = await openTestChain(t, [genesis])
  t.deepEqual(await chain.import([second]), [{ outcome: 'early', needs: [Buffer.from(getLink(first).hash)] }])
  t.deepEqual(getCodes(await chain.import([mineBlock(genesis, { hasWork: false })])), ['BAD_WORK'])
  const mainnet = await openTestChain(t, [createMainnetGenesis()])
  t.deepEqual(getCodes(await mainnet.import([mineBlock(createMainnetGenesis())])), ['EASY_TARGET'])
})

test('the precheck needs work at the required target, on a branch that would become the best', async t => {
  const [genesis, first] = mineChain(2)
  const chain = await openBitcoinChain(new Sandbox(t).directory, genesis)
  t.teardown(async () => chain.close())
  await chain.import([first])
  t.like(await chain.precheckBlock(mineBlock(first, { hasWork: false })), { outcome: 'invalid', code: 'BAD_WORK' })
  t.like(await chain.precheckBlock(mineBlock(first, { bits: 0x20200000 })), {
    outcome: 'invalid',
    code: 'BAD_DIFFICULTY'
  })
  t.like(await chain.precheckBlock(mineBlock(genesis)), { outcome: 'refused' })
  t.is(await chain.precheckBlock(mineBlock(first)), undefined)
})

test("retargeting gives mainnet's values, with both clamps and the limit", t => {
  const parameters = getConsensusParameters(createMainnetGenesis())
  const createHeader = (timestamp, bits) =>
    Object.assign(new Block(), {
      prevHash: new Uint8Array(32),
      merkleRoot: new Uint8Array(32),
      timestamp,
      bits
    }).toBuffer(true)
  // The cases of Bitcoin Core's `pow_tests.cpp`.
  for (const [height, firstTime, lastTime, bits, expectedBits] of [
    [32_256, 1_261_130_161, 1_262_152_739, 0x1d00ffff, 0x1d00d86a],
    [2016, 1_231_006_505, 1_233_061_996, 0x1d00ffff, 0x1d00ffff],
    [68_544, 1_279_008_237, 1_279_297_671, 0x1c05a3f4, 0x1c0168fd],
    [46_368, 1_263_163_443, 1_269_211_443, 0x1c387f6f, 0x1d00e1fd]
  ]) {
    const ancestors = { [height - 2016]: createHeader(firstTime, bits), [height - 1]: createHeader(lastTime, bits) }
    const context = { height, getHeader: ancestorHeight => ancestors[ancestorHeight] }
    t.is(checkDifficulty(createHeader(0, expectedBits), context, parameters), undefined)
    t.like(checkDifficulty(createHeader(0, expectedBits - 1), context, parameters), { code: 'BAD_DIFFICULTY' })
  }
  for (const bits of [0x1d00ffff, 0x207fffff, 0x02008000, 0x01120000, 0x05009234])
    t.is(encodeTarget(decodeTarget(bits)), bits)
  t.is(decodeTarget(0x04923456), -0x12345600n)
})

test('a time must exceed the median of the last 11, and one over two hours ahead is only refused', async t => {
  const blocks = mineChain(13)
  const chain = await openTestChain(t, blocks)
  const medianTime = Block.fromBuffer(blocks[7]).timestamp
  const importAt = async time => (await chain.import([mineBlock(blocks[12], { time })]))[0]
  t.like(await importAt(medianTime), { outcome: 'invalid', code: 'TIME_TOO_OLD' })
  t.like(await importAt(Math.floor(Date.now() / 1000) + 7800), { outcome: 'refused', code: 'TIME_TOO_NEW' })
  t.like(await importAt(medianTime + 1), { outcome: 'accepted' })
})

/** Regtest's limit, with an adjustment after every two blocks. */
const createRetargetingRules = genesis =>
  createBitcoinRules(genesis, {
    ...getConsensusParameters(genesis),
    difficulty: 'retarget',
    retargetInterval: 2,
    targetTimespan: 600
  })

/** Two blocks, one second apart. The second has the hardest target that one adjustment allows. */
function mineHeavyBranch(genesis) {
  const { timestamp } = Block.fromBuffer(genesis)
  const first = mineBlock(genesis, { time: timestamp + 1 })
  return [first, mineBlock(first, { time: timestamp + 2, bits: 0x201fffff })]
}

test('a node syncs a shorter branch with more work across an adjustment, and no block of a longer one', async t => {
  const longBranch = mineChain(4)
  const heavyBranch = [longBranch[0], ...mineHeavyBranch(longBranch[0])]
  const [longPeer, heavyPeer, { chain, host }] = await Promise.all(
    [longBranch, heavyBranch, [longBranch[0]]].map(async blocks =>
      startNode(t, blocks, poolRules, createRetargetingRules)
    )
  )
  await connect(host, heavyPeer.host)
  await until(chain, 'head', () => chain.status().height === 2)
  await connect(host, longPeer.host)
  await until(longPeer.chain, 'head', () => longPeer.chain.status().height === 2)
  t.is(formatHash(longPeer.chain.status().hash), getBlockId(heavyBranch[2]))
  t.is(chain.get(getLink(longBranch[1]).hash), undefined)
})

test('fork choice is by work, and disconnected transactions return to the pool without their coinbases', async t => {
  const blocks = mineChain(4)
  const chain = await openTestChain(t, blocks, createRetargetingRules)
  const pool = createMempool({ chain, rules: poolRules })
  const heavyBranch = mineHeavyBranch(blocks[0])
  await chain.import(heavyBranch)
  t.is(formatHash(chain.status().hash), getBlockId(heavyBranch[1]))
  t.deepEqual(
    pool.select().map(toHex).sort(),
    blocks
      .slice(1)
      .map(block => toHex(decodeTxs(block)[1]))
      .sort()
  )
})

test("no mutated body is prechecked or accepted under a valid block's hash, and the valid block is accepted afterwards", async t => {
  const genesis = mineBlock()
  const segwit = createTransaction()
  segwit.setWitness(0, [Uint8Array.of(1)])
  const validBlock = mineBlock(genesis, { txs: [segwit, createTransaction()] })
  const duplicatedTxBlock = mutateBody(validBlock, txs => txs.push(txs[2]))
  const { transactions, merkleRoot } = Block.fromBuffer(duplicatedTxBlock)
  t.deepEqual(Block.calculateMerkleRoot(transactions), merkleRoot, 'repeating the last transaction keeps the root')

  const chain = await openTestChain(t, [genesis])
  for (const [mutant, code] of [
    [duplicatedTxBlock, 'BAD_MERKLE_ROOT'],
    [
      mutateBody(validBlock, txs => {
        txs[2].locktime++
      }),
      'BAD_MERKLE_ROOT'
    ],
    [mutateBody(validBlock, txs => txs[1].setWitness(0, [Uint8Array.of(2)])), 'BAD_MERKLE_ROOT'],
    [mutateBody(validBlock, txs => txs.forEach(tx => tx.setWitness(0, []))), 'BAD_WITNESS'],
    [mutateBody(validBlock, txs => txs[0].ins[0].witness.push(Uint8Array.of(1))), 'BAD_WITNESS'],
    [mutateBody(validBlock, txs => txs.shift()), 'BAD_COINBASE'],
    [Buffer.concat([validBlock, Uint8Array.of(0)]), 'MALFORMED'],
    [validBlock.subarray(0, 80), 'MALFORMED']
  ]) {
    t.is(getBlockId(mutant), getBlockId(validBlock))
    t.like(await chain.precheckBlock(mutant), { outcome: 'invalid', code })
    t.like(await chain.import([mutant]), [{ outcome: 'invalid', code }])
  }
  t.is(await chain.precheckBlock(validBlock), undefined)
  t.deepEqual(getCodes(await chain.import([validBlock])), ['accepted'])
})

const DATA_DIRECTORY = resolve(ROOT, process.env.CHAINMESH_TEST_DATA ?? '../shared/data', 'bitcoin')
const readDataBlocks = (...names) => names.flatMap(name => readBlockFile(join(DATA_DIRECTORY, name)))

function testRealData(title, implementation) {
  if (existsSync(DATA_DIRECTORY)) test.serial(title, implementation)
  else test.skip(`${title} (CHAINMESH_TEST_DATA names no directory that contains bitcoin/)`, implementation)
}

testRealData('mainnet blocks 1 to 255 sync from three peers, each of which serves some', async t => {
  const blocks = sortByAncestry(readDataBlocks('mainnet-1-255.dat'))
  const seeders = await Promise.all([1, 2, 3].map(async () => startNode(t, blocks)))
  // No seeder responds until all have received a request, or the first to connect might serve everything.
  const requestedChains = new Set()
  const requests = new EventEmitter()
  for (const { chain } of seeders) {
    const read = chain.read.bind(chain)
    chain.read = async (...range) => {
      requestedChains.add(chain)
      requests.emit('request')
      await until(requests, 'request', () => requestedChains.size === seeders.length)
      return read(...range)
    }
  }
  const { chain, host, services } = await startNode(t, blocks.slice(0, 1))
  await Promise.all(seeders.map(async seeder => connect(host, seeder.host)))
  await until(chain, 'head', () => chain.status().height === 255)

  t.is(formatHash(chain.status().hash), '00000000d0a75c861fabf9ff7b92022f60e4afeed9331fe5aa073d8e4706fe3c')
  t.deepEqual(chain.read(0, 256, Infinity).map(toHex), blocks.map(toHex))
  t.is(requestedChains.size, 3)
  t.is(services.nodeManager.list().length, 3)
})

testRealData('a node on blk_0_to_4 moves to the 3A-5A branch', async t => {
  const staleBranch = readDataBlocks('blk_0_to_4.dat')
  const branch = readDataBlocks('blk_3A.dat', 'blk_4A.dat', 'blk_5A.dat')
  const [{ chain, host }, sourceNode] = await Promise.all([
    startNode(t, staleBranch),
    startNode(t, [...staleBranch.slice(0, 3), ...branch])
  ])
  t.is(formatHash(chain.status().hash), '000000002f264d6504013e73b9c913de9098d4d771c1bb219af475d2a01b128e')
  const headChanges = []
  chain.on('head', ({ disconnected, connected }) =>
    headChanges.push([disconnected, connected].map(changedBlocks => changedBlocks.map(({ hash }) => formatHash(hash))))
  )

  await connect(host, sourceNode.host)
  await until(chain, 'head', () => chain.status().height === 5)
  t.is(formatHash(chain.status().hash), '00000000195f85184e77c18914bd0febd11278d950f5e4731a38f71ed79f044e')
  t.deepEqual(headChanges, [[[staleBranch[4], staleBranch[3]].map(getBlockId), branch.map(getBlockId)]])
})

testRealData('the 3,315 transactions of block 574200 reach every node of five, once each', async t => {
  const txs = decodeTxs(readDataBlocks('574200.blk')[0])
  t.is(txs.length, 3315)
  // Without `check`, so that the coinbase is relayed too.
  const nodes = await Promise.all(
    [1, 2, 3, 4, 5].map(async () => startNode(t, [createMainnetGenesis()], { describe: poolRules.describe }))
  )
  // A ring, so that each transaction is forwarded, and can come from both sides.
  await Promise.all(nodes.map(async ({ host }, index) => connect(host, nodes[(index + 1) % nodes.length].host)))
  const receivedTxs = nodes.map(({ services }) => {
    const items = []
    services.txRelay.on('accepted', arrivals => items.push(...arrivals.map(({ item }) => toHex(item))))
    return items
  })

  const verdicts = await Promise.all(
    nodes.map(async ({ services }, entry) => services.txRelay.publish(txs.filter((_, index) => index % 5 === entry)))
  )
  t.deepEqual(new Set(getCodes(verdicts.flat())), new Set(['accepted']))
  await Promise.all(
    nodes.map(async ({ services }, index) =>
      until(services.txRelay, 'accepted', () => receivedTxs[index].length >= txs.length)
    )
  )
  // Stopping flushes the copies that are still queued.
  await Promise.all(nodes.map(async node => node.stop()))

  const expected = txs.map(toHex).sort()
  for (const [index, { mempool }] of nodes.entries()) {
    t.deepEqual(receivedTxs[index].sort(), expected)
    t.is(mempool.size, txs.length)
  }
})

testRealData(
  'block 574200 crosses a socket in under 25 kB when its transactions are pooled, and is stored byte for byte',
  async t => {
    const [block] = readDataBlocks('574200.blk')
    const { hash, parent } = getLink(block)
    // The genesis substitutes for the block's parent.
    const genesis = createMainnetGenesis()
    const rules = {
      ...createBitcoinRules(genesis, { ...getConsensusParameters(genesis), difficulty: 'unchecked' }),
      link: bytes => (equalBytes(bytes, genesis) ? { ...getLink(bytes), hash: parent } : getLink(bytes))
    }
    const [sender, receiver] = await Promise.all([1, 2].map(async () => startNode(t, [genesis], poolRules, rules)))
    const [, firstTx, secondTx, ...remainingTxs] = decodeTxs(block)
    await Promise.all([sender, receiver].map(async ({ mempool }) => mempool.add(remainingTxs)))
    const proxy = await startProxy({ target: sender.host.getMultiaddrs()[0] })
    t.teardown(async () => proxy.close())
    await receiver.host.dial(multiaddr(proxy.address))
    await Promise.all(
      [sender, receiver].map(async node => until(node.services.nodeManager, 'join', () => node.status().peers === 1))
    )
    // One transaction is relayed in each direction, after which the handshakes are complete.
    for (const [from, to, tx] of [
      [sender, receiver, firstTx],
      [receiver, sender, secondTx]
    ]) {
      await from.services.txRelay.publish([tx])
      await until(to.mempool, 'added', () => to.mempool.has(to.mempool.id(tx)))
    }
    t.is(receiver.mempool.size, 3314)
    // Otherwise block sync might also fetch the block on a busy machine.
    await receiver.services.blockSync.stop()

    // The count includes Noise, yamux and all other traffic between the nodes.
    const initialBytes = proxy.bytes
    t.deepEqual(getCodes(await sender.services.blockRelay.publish([block])), ['accepted'])
    await until(receiver.chain, 'head', () => receiver.chain.status().height === 1)
    const bytes = proxy.bytes.up + proxy.bytes.down - initialBytes.up - initialBytes.down
    t.log(`${bytes} bytes`)
    t.true(bytes <= 25_000)
    t.true(equalBytes(receiver.chain.get(hash), block))
  }
)

testRealData(
  'block 574200 takes no extra round trip when its transactions are pooled, and one when a tenth are missing',
  async t => {
    const [block] = readDataBlocks('574200.blk')
    const txs = decodeTxs(block).slice(1)
    const { compact } = await openTestChain(t, [createMainnetGenesis()])
    // A disk does not run in virtual time, so these chains only split and join.
    const createChain = () => Object.assign(new MemoryChain(), { compact, import: async () => [ACCEPTED] })
    for (const [pooled, expected] of [
      [txs, 0],
      [txs.filter((_, index) => index % 10 !== 0), 1]
    ]) {
      await simulate(1, async simulation => {
        const sender = await addNode(simulation, { chain: createChain(), pooled: txs })
        const receiver = await addNode(simulation, { chain: createChain(), pooled, peers: [sender] })
        const { bytes, extraRoundTrips } = await relayBlock(simulation, sender, receiver, block)
        t.log(`${bytes} bytes`)
        t.is(extraRoundTrips, expected)
      })
    }
  }
)

testRealData('later mainnet blocks pass the rules, with and without witnesses', t => {
  const { verifyBlock } = createBitcoinRules(createMainnetGenesis()).verify
  const parameters = getConsensusParameters(createMainnetGenesis())
  for (const block of readDataBlocks('277647.dat', '574200.blk'))
    t.is(checkWork(block, parameters) ?? verifyBlock(block), undefined)
})
