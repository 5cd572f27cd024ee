/** The rules for a `Chain` with competing branches. */
import { assertRule, assertNotInvalid, assertOutcome, assertMatches, skipRule } from './assertions.js'
import type { ConformanceRule } from './check-context.js'

// Enough for a finality depth of 6 to make a block final.
const FINALITY_BLOCKS = 8

export const FORK_RULES: Record<string, ConformanceRule> = {
  'fork-stored': {
    description: 'a block on a lighter branch is stored and retrievable by hash, and the head is unchanged',
    async check(context) {
      const {
        best,
        competingBranch: [side]
      } = await context.createFork()
      assertOutcome('the side block', (await context.import([side!]))[0], 'stored')
      assertMatches('get() of the side block', await context.chain.get(side!.hash), side!.block)
      assertMatches('hashAt(1)', await context.chain.hashAt(1), best[0]!.hash)
      assertMatches('status()', context.chain.status(), { hash: best.at(-1)!.hash })
    }
  },
  'fork-heaviest': {
    description: 'the heaviest branch wins, and hashAt() and read() follow it',
    async check(context) {
      const { best, competingBranch } = await context.createFork()
      assertOutcome(
        'the block that outweighs the head',
        (await context.import(competingBranch))[competingBranch.length - 1],
        'accepted'
      )
      assertMatches('status()', context.chain.status(), {
        height: competingBranch.length,
        hash: competingBranch.at(-1)!.hash
      })
      for (const { height, hash, block } of competingBranch) {
        assertMatches(`hashAt(${height})`, await context.chain.hashAt(height), hash)
        assertMatches(`read(${height}, 1, …)`, await context.chain.read(height, 1, block.byteLength), [block])
      }
      if (context.chain.status().finalized === 0)
        assertMatches('get() of the old head', await context.chain.get(best[1]!.hash), best[1]!.block)
    }
  },
  'fork-head-event': {
    description: 'head lists the disconnected blocks highest first, and the connected ones lowest first',
    async check(context) {
      const { best, competingBranch } = await context.createFork()
      context.headChanges.length = 0
      await context.import(competingBranch)
      assertMatches(
        'disconnected',
        context.headChanges.flatMap(change => change.disconnected),
        best.toReversed()
      )
      assertMatches(
        'connected',
        context.headChanges.flatMap(change => change.connected),
        competingBranch
      )
    }
  },
  'fork-blame': {
    description: 'when a stored block fails later, the verdict names it and the head stays',
    async check(context) {
      const { best } = await context.createFork()
      const invalidBlock = await context.createBlock(await context.getGenesis(), [], 'unappliableBlock')
      const [first] = await context.import([invalidBlock])
      if (first?.outcome === 'invalid') skipRule('the chain applies side blocks at once')
      const verdicts = await context.import(await context.createBranch(best.length, { on: invalidBlock }))
      assertMatches(
        'the verdict on its descendant',
        verdicts.find(({ outcome }) => outcome !== 'stored'),
        { outcome: 'invalid', block: invalidBlock.hash }
      )
      assertMatches('status()', context.chain.status(), { hash: best.at(-1)!.hash })
    }
  },
  'fork-finality': {
    description: 'a heavier branch does not disconnect a finalized block, and its sender is not penalised',
    async check(context) {
      const bestBranch = await context.growChain(FINALITY_BLOCKS)
      const { finalized } = context.chain.status()
      if (finalized === 0) skipRule(`no block is final at height ${FINALITY_BLOCKS}`)
      const competingBranch = await context.createBranch(FINALITY_BLOCKS + 1, {
        on: bestBranch[finalized - 2] ?? (await context.getGenesis())
      })
      for (const verdict of await context.import(competingBranch))
        assertNotInvalid('a valid block of that branch', verdict)
      assertRule(
        context.headChanges.every(change => change.disconnected.length === 0),
        `the finalized block at height ${finalized} was disconnected`
      )
      assertMatches('status()', context.chain.status(), { hash: bestBranch.at(-1)!.hash })
    }
  }
}
