import { readFile } from 'node:fs/promises'
import { fileURLToPath } from 'node:url'
import test from 'ava'
import { Sandbox } from './support/command.js'

test('a new chain relays claims, mines them, rejects invalid ones and syncs a late node', async t => {
  const program = fileURLToPath(new URL('../examples/dist/new-chain/main.js', import.meta.url))
  const { code, stdout, stderr } = await new Sandbox(t).run([], { program })
  t.deepEqual({ code, stderr }, { code: 0, stderr: '' })
  t.deepEqual(stdout.trim().split('\n'), [
    '"moon=alice" is accepted',
    '"sun=bob" is accepted',
    '"moon=carol" is obsolete: the name is taken',
    '"no owner" is invalid: expected a claim of the form name=owner',
    'a late node synced to height 2, and holds moon=alice, sun=bob'
  ])
})

test('the new chain takes at most 80 lines', async t => {
  const source = await readFile(new URL('../examples/new-chain/main.ts', import.meta.url), 'utf8')
  t.true(source.trimEnd().split('\n').length <= 80)
})
