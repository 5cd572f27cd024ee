/**
 * Checks a `Chain` and a `Mempool` against the ports' contracts, under any test runner.
 *
 * @example
 *
 * ```ts
 * for (const { title, run } of conformanceChecks(fixture)) test(title, async () => { await run() })
 * ```
 */
import { asError, ChainmeshError, hasCode, sleep, systemClock } from '@chainmesh/core'
import { requirePositive } from '@chainmesh/core/internal'
import { CHAIN_RULES } from './chain-rules.js'
import { RuleViolation, assertRule, RuleSkipped } from './assertions.js'
import { DECISION_RULES } from './decision-rules.js'
import { FORK_RULES } from './fork-rules.js'
import { FORWARDING_RULES } from './forwarding-rules.js'
import { HEADER_RULES } from './header-rules.js'
import { OPTIONAL_POOL_RULES } from './optional-pool-rules.js'
import { POOL_RULES } from './pool-rules.js'
import { SNAPSHOT_RULES } from './snapshot-rules.js'
import { callFixture, CheckContext } from './check-context.js'
import type { ConformanceFixture, PoolFixture } from './fixture.js'
import type { ConformanceRule, OpenedPorts } from './check-context.js'
import type { MaybePromise } from '@chainmesh/core'

export type { BlockOrder, ConformanceFixture, PoolFixture, PortsUnderTest } from './fixture.js'

// A check imports at most 17 blocks, so this allows for a slow disk or a little proof of work.
const DEFAULT_TIMEOUT_MS = 10_000

const POOL_MEMBERS = ['open', 'txs', 'invalidTx'] as const
const BLOCK_MEMBERS = ['block', 'invalidBlock'] as const

const RULES = {
  ...CHAIN_RULES,
  ...FORK_RULES,
  ...FORWARDING_RULES,
  ...POOL_RULES,
  ...OPTIONAL_POOL_RULES,
  ...HEADER_RULES,
  ...DECISION_RULES,
  ...SNAPSHOT_RULES
}

type AnyFixture = ConformanceFixture | PoolFixture

export interface ConformanceResult {
  /** The reason why the rule does not apply. Absent if the ports satisfied it. */
  skipped?: string
}

export interface ConformanceCheck {
  /** Such as `chain-early`. */
  rule: string
  /** The rule's name and description. */
  title: string
  /** Opens ports of its own, and closes them. It rejects with `RULE_BROKEN`, or with `BAD_FIXTURE`. */
  run: () => Promise<ConformanceResult>
}

/** Returns one check for each rule. They may run in any order, or concurrently. */
export function conformanceChecks(fixture: ConformanceFixture | PoolFixture): ConformanceCheck[] {
  requireMembers(
    fixture,
    BLOCK_MEMBERS.some(member => member in Object(fixture))
  )
  requirePositive({ timeoutMs: fixture.timeoutMs })

  return Object.entries(RULES).map(([name, rule]) => ({
    rule: name,
    title: `${name}: ${rule.description}`,
    run: async () => runCheck(name, rule, fixture)
  }))
}

function requireMembers(fixture: Partial<Record<keyof ConformanceFixture, unknown>>, hasChain: boolean): void {
  const requiredMembers = hasChain ? [...POOL_MEMBERS, ...BLOCK_MEMBERS] : POOL_MEMBERS
  const missingMembers = requiredMembers.filter(member => typeof fixture?.[member] !== 'function')
  if (missingMembers.length > 0)
    throw new ChainmeshError(
      'BAD_FIXTURE',
      `the fixture lacks ${missingMembers.map(member => `${member}()`).join(', ')}`
    )
}

async function runCheck(name: string, rule: ConformanceRule, fixture: AnyFixture): Promise<ConformanceResult> {
  const allPorts: OpenedPorts[] = []
  const openPorts = async (): Promise<OpenedPorts> =>
    callFixture('open', async () => {
      const openedPorts = await fixture.open()
      if ((openedPorts?.chain ?? openedPorts?.mempool) === undefined)
        throw new TypeError('expected { chain, mempool }, got neither')
      allPorts.push(openedPorts)
      return openedPorts
    })
  const ports = await openPorts()
  const { timeoutMs = DEFAULT_TIMEOUT_MS } = fixture
  try {
    requireMembers(fixture, ports.chain !== undefined)
    const context = new CheckContext(fixture, ports, openPorts)
    const isComplete = await completesWithin(timeoutMs, rule.check(context))
    assertRule(isComplete, `the check waited ${timeoutMs} ms for ${context.pendingOperation}`)
    return {}
  } catch (cause) {
    if (cause instanceof RuleSkipped) return { skipped: cause.message }
    if (hasCode(cause, 'BAD_FIXTURE')) throw cause
    const observation = cause instanceof RuleViolation ? cause.message : `it threw "${asError(cause).message}"`
    throw new ChainmeshError('RULE_BROKEN', `${name}: ${rule.description}; but ${observation}`, { cause })
  } finally {
    // A stuck port may never close, which must not hide the violation.
    for (const openedPorts of allPorts) await completesWithin(timeoutMs, openedPorts.close?.())
  }
}

async function completesWithin(timeoutMs: number, operation: MaybePromise<void>): Promise<boolean> {
  return (
    (await sleep(
      systemClock,
      timeoutMs,
      Promise.resolve(operation).then(() => true)
    )) ?? false
  )
}
