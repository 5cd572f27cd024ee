import test from 'ava'
import { testSeeds } from '../simulation/test-seeds.js'

testSeeds(test, 31, 100)
