/** The rules for `Stored.isExcluded`, and for a chain that has the store's `setHead`, `invalidate` or `reconsider`. */
import { asError, hasCode } from '@chainmesh/core'
import { assertMatches, assertOutcome, assertRule, formatValue, skipRule } from './assertions.js'
import type { CheckContext, ConformanceRule, TestBlock } from './check-context.js'
import type { HeadDecisions } from './fixture.js'

// Enough for a finality depth of 6 to make a block final.
const FINALITY_BLOCKS = 8

type Decide = (block: TestBlock) => Promise<void>

function getDecision({ chain }: CheckContext, name: keyof HeadDecisions): Decide {
  const decide = (chain as HeadDecisions)[name] ?? skipRule(`the chain has no ${name}()`)
  return async ({ hash }) => void (await decide.call(chain, hash))
}

/** `status()`, `hashAt()` and the last `head` event must agree. */
async function assertHead(context: CheckContext, occasion: string, { hash, height }: TestBlock): Promise<void> {
  assertMatches(`status() ${occasion}`, context.chain.status(), { hash, height })
  assertMatches(`hashAt(${height}) ${occasion}`, await context.chain.hashAt(height), hash)
  assertMatches(`hashAt(${height + 1}) ${occasion}`, await context.chain.hashAt(height + 1), undefined)
  assertMatches(`the last event's head ${occasion}`, context.headChanges.at(-1)?.head, { hash, height })
}

async function assertRejects(callDescription: string, call: Promise<void>, code: string): Promise<void> {
  const error = await call.then(() => undefined, asError)
  assertRule(hasCode(error, code), `${callDescription} gave ${error?.message ?? 'no error'}, expected the code ${code}`)
}

/** Imports a best branch of two blocks, and a side block on the genesis. */
async function createSideBlock(context: CheckContext): Promise<{ best: TestBlock[]; sideBlock: TestBlock }> {
  const { best, competingBranch } = await context.createFork()
  await context.import(competingBranch.slice(0, 1))
  return { best, sideBlock: competingBranch[0]! }
}

/** Sets the head to a side block, and extends the old branch, which is then excluded. */
async function excludeBranch(context: CheckContext): Promise<{ sideBlock: TestBlock; excludedBlock: TestBlock }> {
  const setHead = getDecision(context, 'setHead')
  const { best, sideBlock } = await createSideBlock(context)
  await setHead(sideBlock)
  const excludedBlock = await context.createBlock(best.at(-1)!)
  const [verdict] = await context.import([excludedBlock])
  assertMatches('the verdict on a heavier block of another branch', verdict, { outcome: 'stored', isExcluded: true })
  return { sideBlock, excludedBlock }
}

const INVALIDATED = { outcome: 'refused', code: 'INVALIDATED' }

export const DECISION_RULES: Record<string, ConformanceRule> = {
  'fork-not-excluded': {
    description: 'a block that is stored only because its branch is lighter does not have isExcluded',
    async check(context) {
      const { competingBranch } = await context.createFork()
      const [verdict] = await context.import(competingBranch.slice(0, 1))
      assertRule(verdict?.outcome !== 'stored' || verdict.isExcluded !== true, `it got ${formatValue(verdict)}`)
    }
  },
  'decision-set-head': {
    description: 'setHead() moves to a stored block whatever its weight, emits head, and rejects an unknown block',
    async check(context) {
      const setHead = getDecision(context, 'setHead')
      const { best, sideBlock } = await createSideBlock(context)
      context.headChanges.length = 0
      await setHead(sideBlock)
      await assertHead(context, 'after setHead() of a lighter block', sideBlock)
      const disconnected = context.headChanges.flatMap(change => change.disconnected)
      assertMatches('disconnected', disconnected, best.toReversed())
      const child = await context.createBlock(sideBlock)
      await assertRejects('setHead() of an unknown block', setHead(child), 'NOT_FOUND')
      await context.importValidBlocks([child])
      await setHead(sideBlock)
      await assertHead(context, "after setHead() of the head's parent", sideBlock)
    }
  },
  'decision-excluded': {
    description: 'after setHead(), a heavier block on another branch is stored with isExcluded until the next call',
    async check(context) {
      const { sideBlock, excludedBlock } = await excludeBranch(context)
      await assertHead(context, 'after the import', sideBlock)
      await getDecision(context, 'setHead')(excludedBlock)
      await assertHead(context, 'after the next setHead()', excludedBlock)
    }
  },
  'decision-invalidate': {
    description: 'invalidate() moves to the heaviest remaining branch, and the block and its descendants are refused',
    async check(context) {
      const invalidate = getDecision(context, 'invalidate')
      const { best, sideBlock } = await createSideBlock(context)
      await invalidate(best[0]!)
      await assertHead(context, 'after invalidate()', sideBlock)
      const unknownBlock = await context.createBlock(sideBlock)
      await invalidate(unknownBlock)
      for (const [description, block] of [
        ['the invalidated block', best[0]!],
        ['a new descendant', await context.createBlock(best.at(-1)!)],
        ['a block that was invalidated before its import', unknownBlock]
      ] as const)
        assertMatches(`the verdict on ${description}`, (await context.import([block]))[0], INVALIDATED)
      await assertHead(context, 'after those imports', sideBlock)
    }
  },
  'decision-reconsider': {
    description: 'reconsider() undoes invalidate() of the block or an ancestor, and moves to the heaviest branch',
    async check(context) {
      const [invalidate, reconsider] = [getDecision(context, 'invalidate'), getDecision(context, 'reconsider')]
      const { best } = await createSideBlock(context)
      for (const block of best) {
        await invalidate(best[0]!)
        await reconsider(block)
        await assertHead(context, `after reconsider() at height ${block.height}`, best.at(-1)!)
      }
      const child = await context.createBlock(best.at(-1)!)
      await invalidate(child)
      await reconsider(child)
      assertOutcome('a block that was reconsidered before its import', (await context.import([child]))[0], 'accepted')
    }
  },
  'decision-reconsider-excluded': {
    description: 'reconsider() undoes a setHead() that excludes the block',
    async check(context) {
      const reconsider = getDecision(context, 'reconsider')
      const { excludedBlock } = await excludeBranch(context)
      await reconsider(excludedBlock)
      await assertHead(context, 'after reconsider()', excludedBlock)
    }
  },
  'decision-finality': {
    description: 'neither setHead() nor invalidate() disconnects a finalized block',
    async check(context) {
      const names = (['setHead', 'invalidate'] as const).filter(name => name in context.chain)
      if (names.length === 0) skipRule('the chain has no setHead() or invalidate()')
      const blocks = [await context.getGenesis(), ...(await context.growChain(FINALITY_BLOCKS))]
      const { finalized } = context.chain.status()
      if (finalized === 0) skipRule(`no block is final at height ${FINALITY_BLOCKS}`)
      for (const name of names) {
        const block = blocks[name === 'setHead' ? finalized - 1 : finalized]!
        const call = getDecision(context, name)(block)
        await assertRejects(`${name}() at height ${block.height}`, call, 'CONFLICTS_WITH_FINALITY')
        await assertHead(context, `after ${name}()`, blocks.at(-1)!)
      }
    }
  }
}
