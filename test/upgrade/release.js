/** Builds the last release from git history, once, into an ignored directory of the checkout. */
import { execFileSync } from 'node:child_process'
import { mkdirSync } from 'node:fs'
import { join } from 'node:path'

const RELEASE_COMMIT = '0ff1cc3'

export const CHECKOUT = join(import.meta.dirname, '../..')

/** Returns the release's directory. */
export function buildRelease() {
  const directory = join(CHECKOUT, '.cache', `release-${RELEASE_COMMIT}`)
  mkdirSync(directory, { recursive: true })
  const archive = execFileSync('git', ['archive', RELEASE_COMMIT], { cwd: CHECKOUT, maxBuffer: Infinity })
  execFileSync('tar', ['--extract'], { cwd: directory, input: archive })
  execFileSync(process.execPath, ['scripts/set-up.js'], { cwd: directory, stdio: 'pipe' })
  return directory
}
