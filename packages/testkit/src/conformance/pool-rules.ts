/** The rules for a `Mempool`, alone and as the head changes. */
import { Buffer } from 'node:buffer'
import { setImmediate } from 'node:timers/promises'
import { until } from '../waiting.js'
import { flipByte, createMalformedInputs, embedInFrame } from './bytes.js'
import {
  assertRule,
  assertNotInvalid,
  assertOutcome,
  assertMatches,
  matchesExpected,
  formatValue,
  skipRule
} from './assertions.js'
import type { ConformanceRule, CheckContext } from './check-context.js'

const MIN_ID_BYTES = 8

const sortIds = (ids: Iterable<Uint8Array>): Uint8Array[] => [...ids].sort(Buffer.compare)

/** Returns the keys that `tx` needs, or `undefined` if the pool queues it itself. */
export async function getNeeds(context: CheckContext, tx: Uint8Array): Promise<Uint8Array[] | undefined> {
  const [verdict] = await context.add([tx])
  assertOutcome('a transaction that came before the one it depends on', verdict, 'early', 'stored')
  return verdict?.outcome === 'early' ? verdict.needs : undefined
}

export function includesAllKeys(providedKeys: Uint8Array[], neededKeys: Uint8Array[]): boolean {
  return neededKeys.every(neededKey => providedKeys.some(key => matchesExpected(key, neededKey)))
}

function assertProvided(neededKeys: Uint8Array[], providedKeys: Uint8Array[]): void {
  assertRule(
    includesAllKeys(providedKeys, neededKeys),
    `the needs are ${formatValue(neededKeys)}, but only ${formatValue(providedKeys)} is provided`
  )
}

export const POOL_RULES: Record<string, ConformanceRule> = {
  'pool-id': {
    description: `id() is a hash of every byte, of ${MIN_ID_BYTES} bytes or more`,
    async check(context) {
      const { pool } = context
      const tx = await context.createTx()
      const id = pool.id(tx)
      assertRule(id instanceof Uint8Array && id.byteLength >= MIN_ID_BYTES, `id() returned ${formatValue(id)}`)
      assertMatches('id() of a copy', pool.id(embedInFrame(tx)), id)
      for (const offset of tx.keys())
        assertRule(
          !matchesExpected(pool.id(flipByte(tx, offset)), id),
          `id() ignores byte ${offset} of ${tx.byteLength}`
        )
      assertRule(!matchesExpected(pool.id(Buffer.concat([tx, Uint8Array.of(0)])), id), 'id() ignores a trailing byte')
    }
  },
  'pool-garbage': {
    description: 'neither id() nor add() throws on malformed input',
    async check(context) {
      const txs = createMalformedInputs(await context.createTx())
      await context.add(
        txs,
        txs.map(tx => context.pool.id(tx))
      )
    }
  },
  'pool-add': {
    description: 'add() returns one verdict each, in order, with or without ids',
    async check(context) {
      const txs = await context.createTxs(3)
      const verdicts = await context.add([await context.createInvalidTx(), ...txs.slice(0, 2)])
      verdicts.push(...(await context.add(txs.slice(2), [context.pool.id(txs[2]!)])))
      for (const verdict of verdicts.slice(1)) assertOutcome('a valid transaction', verdict, 'accepted')
    }
  },
  'pool-invalid': {
    description: 'an invalid transaction is rejected, and is neither stored nor announced',
    async check(context) {
      const tx = await context.createInvalidTx()
      assertOutcome('the invalid transaction', (await context.add([tx]))[0], 'invalid')
      assertRule(!(await context.isPooled(tx)), 'get() returns the invalid transaction')
      assertMatches('added', context.added, [])
    }
  },
  'pool-known': {
    description: 'a pooled transaction is known, even from earlier in its batch',
    async check(context) {
      const tx = await context.createTx()
      const verdicts = [...(await context.add([tx, tx])), ...(await context.add([tx]))]
      assertMatches(
        'the outcomes',
        verdicts.map(({ outcome }) => outcome),
        ['accepted', 'known', 'known']
      )
    }
  },
  'pool-get': {
    description: 'get() returns each transaction at the index of its id, or undefined',
    async check(context) {
      const { txs, ids } = await context.fillPool(2)
      const unknownId = context.pool.id(await context.createInvalidTx())
      assertMatches('get()', await context.pool.get([ids[1]!, unknownId, embedInFrame(ids[0]!)]), [
        txs[1],
        undefined,
        txs[0]
      ])
    }
  },
  'pool-ids': {
    description: "ids() and size report the pool's contents",
    async check(context) {
      const { ids } = await context.fillPool(3)
      assertMatches('ids(), sorted,', sortIds(context.pool.ids()), sortIds(ids))
      assertMatches('size', context.pool.size, ids.length)
    }
  },
  'pool-added-event': {
    description: 'added is emitted once for each accepted transaction, before add() returns its verdicts',
    async check(context) {
      const txs = await context.createTxs(2)
      const addResult = context.pool.add(txs)
      // Awaiting a synchronous result would let a late event arrive first.
      if (!Array.isArray(addResult)) await addResult
      const expectedTxs = txs.map(tx => ({ id: context.pool.id(tx), tx }))
      assertMatches('added', context.added, expectedTxs)
      await context.add(txs)
      assertMatches('added, after they were offered again,', context.added, expectedTxs)
    }
  },
  'pool-off': {
    description: 'off() removes a listener',
    async check(context) {
      let callCount = 0
      const onAdded = (): void => {
        callCount++
      }
      context.pool.on('added', onAdded)
      context.pool.off('added', onAdded)
      await context.fillPool(1)
      assertRule(callCount === 0, 'a removed listener was called')
    }
  },
  'pool-overlap': {
    description: 'calls to add() that overlap accept each transaction once',
    async check(context) {
      const tx = await context.createTx()
      const verdicts = (await Promise.all([context.add([tx]), context.add([tx])])).flat()
      assertMatches('the sorted outcomes', verdicts.map(({ outcome }) => outcome).sort(), ['accepted', 'known'])
    }
  },
  'pool-copies': {
    description: 'a transaction is copied out of its frame',
    async check(context) {
      const tx = embedInFrame(await context.createTx())
      assertOutcome('a valid transaction in a frame', (await context.add([tx]))[0], 'accepted')
      const [storedItem] = await context.pool.get([context.pool.id(tx)])
      assertRule(storedItem?.buffer !== tx.buffer, 'get() returns a view of the frame, which retains the whole frame')
    }
  },
  'pool-leaves-bytes': {
    description: 'bytes that were given or returned are never changed',
    async check(context) {
      const [first, second] = await context.createTxs(2)
      const inputBytes = Uint8Array.from(first!)
      await context.add([inputBytes])
      assertMatches('a transaction, after add(),', inputBytes, first)
      const id = context.pool.id(first!)
      const idCopy = Uint8Array.from(id)
      const storedItem = await context.pool.get([id])
      await context.add([second!])
      await context.isPooled(second!)
      assertMatches('the result of id() and get(), after further calls,', [id, ...storedItem], [idCopy, first])
    }
  },
  'pool-batch-order': {
    description: 'a transaction may depend on an earlier one in its batch',
    async check(context) {
      for (const verdict of await context.add(await context.createTxPair('dependentTxs')))
        assertOutcome('one of the two', verdict, 'accepted')
    }
  },
  'pool-early': {
    description:
      'what an early transaction needs is provided by added, and one that the pool queued is announced by added',
    async check(context) {
      const [first, second] = await context.createTxPair('dependentTxs')
      const neededKeys = await getNeeds(context, second)
      await context.add([first])
      if (neededKeys !== undefined) {
        assertProvided(
          neededKeys,
          context.added.flatMap(({ provides = [] }) => provides)
        )
        await context.add([second])
      }
      context.pendingOperation = 'an added event for the second transaction'
      await until(context.pool, 'added', () => context.added.some(({ tx }) => matchesExpected(tx, second)))
    }
  },
  'pool-early-confirmed': {
    description:
      'what an early transaction needs is also provided, by head or subscribeProvided(), for a parent that was never pooled',
    async check(context) {
      const [first, second] = await context.createTxPair('dependentTxs')
      const neededKeys = (await getNeeds(context, second)) ?? skipRule('the pool queues such transactions itself')
      await context.growChain(1, [first])
      const headKeys = context.headChanges.flatMap(({ provides = [], connected }) => [
        ...provides,
        ...connected.map(({ hash }) => hash)
      ])
      await context.waitForPool(() => includesAllKeys([...headKeys, ...context.providedKeys], neededKeys))
      assertProvided(neededKeys, [...headKeys, ...context.providedKeys])
    }
  },
  'pool-conflict': {
    description:
      'of two conflicting transactions one is pooled, the other is not invalid, and removed reports a replacement',
    async check(context) {
      const [first, second] = await context.createTxPair('conflictingTxs')
      assertOutcome('the first', (await context.add([first]))[0], 'accepted')
      assertNotInvalid('the second', (await context.add([second]))[0])
      const hasFirst = await context.isPooled(first)
      assertRule(hasFirst !== (await context.isPooled(second)), `the pool contains ${hasFirst ? 'both' : 'neither'}`)
      assertMatches('removed', context.removed, hasFirst ? [] : [{ id: context.pool.id(first), cause: 'replaced' }])
    }
  },
  'pool-confirmed': {
    description: 'confirmed transactions are dropped, and reported by removed',
    async check(context) {
      const { txs, ids } = await context.fillPool(3)
      await context.confirmTxs(txs.slice(0, 2))
      assertMatches('the removed ids, sorted,', sortIds(context.removed.map(({ id }) => id)), sortIds(ids.slice(0, 2)))
      assertMatches(
        'their causes',
        context.removed.map(({ cause }) => cause),
        ['confirmed', 'confirmed']
      )
      assertMatches('get()', await context.pool.get(ids), [undefined, undefined, txs[2]])
      assertMatches('ids()', [...context.pool.ids()], ids.slice(2))
      assertMatches('size', context.pool.size, 1)
    }
  },
  'pool-head-ids': {
    description: "the txIds that head gives are the pool's ids",
    async check(context) {
      const { pool } = context
      await context.growChain(1, await context.createTxs(2))
      const block = context.headChanges[0]?.connected[0]
      if (block?.txIds === undefined) skipRule('head gives no txIds')
      assertMatches(
        'txIds',
        block.txIds,
        block.txs.map(tx => pool.id(tx))
      )
    }
  },
  'pool-spent': {
    description: 'a transaction that is already confirmed is not invalid',
    async check(context) {
      const { txs } = await context.fillPool(1)
      await context.confirmTxs(txs)
      assertNotInvalid('the confirmed transaction', (await context.add(txs))[0])
    }
  },
  'pool-taken-back': {
    description: 'added reports the transactions that the pool readmits after a reorganisation',
    async check(context) {
      const { txs } = await context.fillPool(1)
      const { competingBranch } = await context.createFork(txs)
      await context.waitForRemovals(txs.length)
      context.added.length = 0
      await context.import(competingBranch)
      await setImmediate()
      await context.pool.waitForUpdates?.()
      if (!(await context.isPooled(txs[0]!))) skipRule('the pool readmits nothing')
      assertRule(
        context.added.some(({ tx }) => matchesExpected(tx, txs[0])),
        'the transaction is pooled again, with no added event'
      )
    }
  }
}
