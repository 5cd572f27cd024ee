import { PRECHECK_RULES, SIGNED_RULES } from './chain.ts'
import { measureSpread } from './network.ts'
import type { Scenario } from './network.ts'

const MIB = 1024 * 1024
const EXECUTION_MS = 500

export const SCENARIOS = {
  signed1: { rules: SIGNED_RULES, blockBytes: MIB },
  signed4: { rules: SIGNED_RULES, blockBytes: 4 * MIB },
  signed16: { rules: SIGNED_RULES, blockBytes: 16 * MIB },
  unsigned1: { rules: {}, blockBytes: MIB },
  unsigned4: { rules: {}, blockBytes: 4 * MIB },
  unsigned16: { rules: {}, blockBytes: 16 * MIB },
  maliciousSigned1: { rules: SIGNED_RULES, blockBytes: MIB, hasMaliciousNodes: true },
  maliciousUnsigned1: { rules: {}, blockBytes: MIB, hasMaliciousNodes: true },
  precheck1: { rules: PRECHECK_RULES, blockBytes: MIB, executionMs: EXECUTION_MS }
} satisfies Record<string, Scenario>

export type ScenarioName = keyof typeof SCENARIOS

// As a process, it prints the result of one scenario and seed.
if (import.meta.main) {
  const [name, seed] = process.argv.slice(2)
  console.log(JSON.stringify(await measureSpread(Number(seed), SCENARIOS[name as ScenarioName])))
}
