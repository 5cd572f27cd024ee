/** The rules for a `Chain` on one branch. */
import { sumByteLengths } from '@chainmesh/core/internal'
import { createMalformedInputs, embedInFrame } from './bytes.js'
import { assertRule, assertOutcome, assertMatches, matchesExpected, formatValue, skipRule } from './assertions.js'
import type { ConformanceRule } from './check-context.js'

// Above any block that a fixture makes.
const UNLIMITED_BYTES = 2 ** 30

export const CHAIN_RULES: Record<string, ConformanceRule> = {
  'chain-genesis': {
    description: 'a new chain stores the genesis at height 0, and network is its hash',
    async check(context) {
      const { chain } = context
      assertMatches('status()', chain.status(), { height: 0, hash: chain.network, finalized: 0, lowest: 0 })
      assertMatches('hashAt(0)', await chain.hashAt(0), chain.network)
      const { block } = await context.getGenesis()
      assertMatches('link() of the genesis', chain.link(block), { hash: chain.network })
      await context.growChain(3)
      assertMatches('get(network), three blocks later,', await chain.get(chain.network), block)
    }
  },
  'chain-link': {
    description: "link() returns a block's own hash and its parent's, even before either is imported",
    async check(context) {
      for (const { block, hash, parent } of await context.createBranch(2)) {
        assertMatches('link()', context.chain.link(embedInFrame(block)), { hash, parent })
        assertRule(!matchesExpected(hash, parent), 'a block has the same hash as its parent')
      }
    }
  },
  'chain-link-garbage': {
    description: 'link() does not throw on malformed input',
    async check(context) {
      const [sample] = await context.createBranch(1)
      for (const bytes of createMalformedInputs(sample!.block)) {
        const link = context.chain.link(bytes)
        assertRule(
          link === undefined || (link?.hash instanceof Uint8Array && link.parent instanceof Uint8Array),
          `link(${formatValue(bytes)}) is ${formatValue(link)}`
        )
      }
    }
  },
  'chain-import': {
    description: 'import() accepts valid blocks in order, with or without their links',
    async check(context) {
      const bestBranch = await context.growChain(3, await context.createTxs(2))
      const laterBlocks = await context.createBranch(2, { on: bestBranch.at(-1)! })
      await context.importValidBlocks(
        laterBlocks,
        laterBlocks.map(({ hash, parent }) => ({ hash, parent }))
      )
    }
  },
  'chain-status': {
    description: 'status() returns the head, with a bigint weight that grows and a finalized height that never falls',
    async check(context) {
      for (const nextBlock of await context.createBranch(3)) {
        const previousHead = { ...context.chain.status() }
        await context.importValidBlocks([nextBlock])
        const currentHead = context.chain.status()
        const change = `status() went from ${formatValue(previousHead)} to ${formatValue(currentHead)}`
        assertMatches('status()', currentHead, { height: nextBlock.height, hash: nextBlock.hash })
        assertRule(typeof currentHead.weight === 'bigint' && currentHead.weight > previousHead.weight, change)
        assertRule(
          Number.isInteger(currentHead.finalized) &&
            currentHead.finalized >= previousHead.finalized &&
            currentHead.finalized <= currentHead.height,
          change
        )
        assertRule(
          Number.isInteger(currentHead.lowest) && currentHead.lowest >= 0 && currentHead.lowest <= currentHead.height,
          change
        )
      }
    }
  },
  'chain-hash-at': {
    description: 'hashAt() returns the hash at each height, and undefined above the head',
    async check(context) {
      for (const { height, hash } of await context.growChain(3))
        assertMatches(`hashAt(${height})`, await context.chain.hashAt(height), hash)
      for (const height of [4, 2 ** 32 + 1])
        assertMatches(`hashAt(${height})`, await context.chain.hashAt(height), undefined)
    }
  },
  'chain-get': {
    description: 'get() returns a block byte for byte, and undefined for any other hash',
    async check(context) {
      const bestBranch = await context.growChain(2, await context.createTxs(2))
      for (const { hash, block } of bestBranch)
        assertMatches(`get(${formatValue(hash)})`, await context.chain.get(embedInFrame(hash)), block)
      const unknownBlock = await context.createBlock(bestBranch.at(-1)!)
      for (const hash of [unknownBlock.hash, Uint8Array.of(1)])
        assertMatches('get() of an unknown hash', await context.chain.get(hash), undefined)
    }
  },
  'chain-read': {
    description: 'read() returns consecutive blocks, up to the count and the head',
    async check(context) {
      const blocks = (await context.growChain(4)).map(({ block }) => block)
      for (const [from, count] of [
        [1, 4],
        [2, 2],
        [3, 9],
        [5, 1]
      ] as const) {
        assertMatches(
          `read(${from}, ${count}, …)`,
          await context.chain.read(from, count, UNLIMITED_BYTES),
          blocks.slice(from - 1, from - 1 + count)
        )
      }
    }
  },
  'chain-read-bytes': {
    description: 'read() stays within maxBytes, but returns at least one block',
    async check(context) {
      const blocks = (await context.growChain(3)).map(({ block }) => block)
      const twoBlocks = sumByteLengths(blocks.slice(0, 2))
      for (const [maxBytes, count] of [
        [twoBlocks, 2],
        [twoBlocks - 1, 1],
        [1, 1]
      ] as const) {
        assertMatches(`read(1, 3, ${maxBytes})`, await context.chain.read(1, 3, maxBytes), blocks.slice(0, count))
      }
    }
  },
  'chain-known': {
    description: 'a stored block is known, and the batch continues after it',
    async check(context) {
      const [storedItem] = await context.growChain(1)
      const verdicts = await context.import([storedItem!, await context.createBlock(storedItem!)])
      assertOutcome('a stored block', verdicts[0], 'known')
      assertOutcome('its child', verdicts[1], 'accepted')
    }
  },
  'chain-early': {
    description: "a block with an unknown parent is early, and needs that parent's hash",
    async check(context) {
      const [parent, child] = await context.createBranch(2)
      assertMatches('its verdict', (await context.import([child!]))[0], { outcome: 'early', needs: [parent!.hash] })
      await context.importValidBlocks([parent!])
      assertOutcome(
        'the block, offered again after its parent,',
        (await context.import([child!]))[0],
        'accepted',
        'known'
      )
      assertMatches('status()', context.chain.status(), { hash: child!.hash })
    }
  },
  'chain-invalid': {
    description: 'an invalid block is rejected and not stored, and those before it in the batch are stored',
    async check(context) {
      const [validBlock] = await context.createBranch(1)
      const invalidBlock = await context.createBlock(validBlock!, [], 'invalidBlock')
      const verdicts = await context.import([validBlock!, invalidBlock])
      assertOutcome('the valid block', verdicts[0], 'accepted')
      assertOutcome('the invalid block', verdicts[1], 'invalid')
      assertMatches('status()', context.chain.status(), { hash: validBlock!.hash })
      assertMatches('get() of the invalid block', await context.chain.get(invalidBlock.hash), undefined)
    }
  },
  'chain-garbage': {
    description: 'import() does not throw on malformed input, and an undecodable block is invalid',
    async check(context) {
      const [sample] = await context.createBranch(1, { txs: await context.createTxs(2) })
      for (const block of createMalformedInputs(sample!.block)) {
        const [verdict] = await context.import([{ block }])
        if (context.chain.link(block) === undefined) assertOutcome(formatValue(block), verdict, 'invalid')
      }
    }
  },
  'chain-mutated': {
    description: 'invalid rejects bytes and not a hash, so a valid block is accepted after a mutated copy',
    async check(context) {
      const [validBlock] = await context.createBranch(1, { txs: await context.createTxs(2) })
      assertOutcome(
        'the bad copy',
        (await context.import([{ block: await context.createMutatedBlock(validBlock!.block) }]))[0],
        'invalid'
      )
      await context.importValidBlocks([validBlock!])
      assertMatches('get()', await context.chain.get(validBlock!.hash), validBlock!.block)
    }
  },
  'chain-head-event': {
    description:
      'head is emitted before import() resolves, with each connected block and its transactions, lowest first',
    async check(context) {
      const txs = await context.createTxs(2)
      const bestBranch = await context.growChain(3, txs)
      const connectedBlocks = context.headChanges.flatMap(change => change.connected)
      assertMatches('connected', connectedBlocks, bestBranch)
      assertMatches(
        'disconnected',
        context.headChanges.flatMap(change => change.disconnected),
        []
      )
      assertMatches(
        "the first block's txs",
        connectedBlocks[0]!.txs?.filter(storedItem => txs.some(tx => matchesExpected(storedItem, tx))),
        txs
      )
      const { height, hash, weight } = context.chain.status()
      assertMatches("the last event's head", context.headChanges.at(-1)!.head, { height, hash, weight })
    }
  },
  'chain-off': {
    description: 'off() removes a listener',
    async check(context) {
      let callCount = 0
      const onHead = (): void => {
        callCount++
      }
      context.chain.on('head', onHead)
      context.chain.off('head', onHead)
      await context.growChain(1)
      assertRule(callCount === 0, 'a removed listener was called')
    }
  },
  'chain-overlap': {
    description: 'calls to import() that overlap connect each block once',
    async check(context) {
      const blocks = await context.createBranch(3)
      const verdicts = (await Promise.all([context.import(blocks), context.import(blocks)])).flat()
      assertMatches('the sorted outcomes', verdicts.map(({ outcome }) => outcome).sort(), [
        'accepted',
        'accepted',
        'accepted',
        'known',
        'known',
        'known'
      ])
      assertMatches('status()', context.chain.status(), { height: 3, hash: blocks.at(-1)!.hash })
    }
  },
  'chain-copies': {
    description: 'a block that is kept in memory is copied out of its frame',
    async check(context) {
      const [testBlock] = await context.createBranch(1)
      const block = embedInFrame(testBlock!.block)
      await context.importValidBlocks([{ ...testBlock!, block }])
      assertRule(
        (await context.chain.get(testBlock!.hash))?.buffer !== block.buffer,
        'get() returns a view of the frame, which retains the whole frame'
      )
    }
  },
  'chain-leaves-bytes': {
    description: 'bytes that were given or returned are never changed',
    async check(context) {
      const [first, second] = await context.createBranch(2, { txs: await context.createTxs(2) })
      const inputBytes = Uint8Array.from(first!.block)
      await context.importValidBlocks([{ ...first!, block: inputBytes }])
      assertMatches('a block, after import(),', inputBytes, first!.block)
      const returnedItems = [
        await context.chain.get(first!.hash),
        ...(await context.chain.read(1, 1, UNLIMITED_BYTES)),
        context.chain.status().hash
      ]
      const copies = returnedItems.map(bytes => bytes && Uint8Array.from(bytes))
      await context.importValidBlocks([second!])
      await context.chain.get(second!.hash)
      await context.chain.read(2, 1, UNLIMITED_BYTES)
      assertMatches('the result of get(), read() and status(), after further calls,', returnedItems, copies)
    }
  },
  'compact-join': {
    description: 'join() is the inverse of split(), byte for byte, and both are synchronous',
    async check(context) {
      const compact = context.chain.compact ?? skipRule('the chain has no compact rules')
      for (const { block } of await context.growChain(2, await context.createTxs(3))) {
        const parts = compact.split(block)
        if (parts === undefined) continue
        assertRule(
          parts?.shell instanceof Uint8Array && Array.isArray(parts.txs),
          `split() returned ${formatValue(parts)}`
        )
        assertMatches(
          'join() of the parts',
          compact.join(embedInFrame(parts.shell), parts.txs.map(embedInFrame)),
          block
        )
      }
    }
  },
  'compact-ids': {
    description: "the txIds that split() returns are the pool's ids",
    async check(context) {
      const compact = context.chain.compact ?? skipRule('the chain has no compact rules')
      const [fullBlock] = await context.growChain(1, await context.createTxs(3))
      const parts = compact.split(fullBlock!.block)
      if (parts?.txIds === undefined) skipRule('split() returns no txIds')
      assertMatches(
        'txIds',
        parts.txIds,
        parts.txs.map(tx => context.pool.id(tx))
      )
    }
  }
}
