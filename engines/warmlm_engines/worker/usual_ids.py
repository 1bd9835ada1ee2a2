"""Words and signs that most texts have some of, and the ids that OpenAI's tokenizer gives them."""

USUAL_TEXT = (
    "The of the, and to. in is was for that it on with as at by be are this from or an a have "
    "has had not but they you we he she his her their my your its what which who how why when "
    "where do does can will would there about into over after than more most some many one two "
    "new first time people world hello test text if all any no so up out use I It In This A "
    'What How? (see) "its": it\'s 10 2; x-ray a/b_c.\n'
    "de la der die und les des que en el que в на не и с по о "  # noqa: RUF001
    "的，。是在、了不のはをにしますが。 이 을 다"  # noqa: RUF001
)
_IN_CL100K = (
    "8 11 13 17 26 30 220 226 264 279 304 311 315 320 323 330 358 362 369 374 387 389 420 422 430"
    " 433 439 449 451 459 477 499 502 505 520 527 539 555 568 574 584 596 605 617 627 649 656 658"
    " 665 669 682 690 701 704 706 709 719 763 779 791 794 810 813 814 832 856 865 872 889 892 902"
    " 904 912 922 927 951 994 1005 1047 1053 1063 1070 1077 1102 1109 1115 1139 1148 1176 1202 "
    "1208 1220 1268 1274 1296 1306 1364 1403 1405 1455 1495 1587 1690 1744 1811 1917 2073 2650 "
    "2761 2815 3249 3554 3625 3639 3922 4151 5486 5524 5927 7740 8379 13373 15682 16144 16937 "
    "17169 18154 19000 19175 20230 21043 23955 24748 29295 30512 30630 35287 44689 50467 78434"
)
OPENAI_USUAL = frozenset(map(int, _IN_CL100K.split()))
